//! A JSON value whose strings may hold `${…}` expressions.

use belay_protocol::Json;
use belay_protocol::json::MAX_DEPTH;
use indexmap::IndexMap;
use serde_json::Value;

use super::{Expression, ExpressionError, Scope};

/// A compiled JSON value with expressions in its strings.
#[derive(Debug)]
pub enum Template {
    Literal(Value),
    /// A string that is exactly `${…}`, whose value keeps its type.
    Whole(Box<Expression>),
    Text(Vec<Piece>),
    List(Vec<Template>),
    Map(Vec<(String, Template)>),
    /// Stands in for a string that did not compile, so that the rest can still be checked.
    Broken,
}

/// A stretch of a string that mixes text and expressions.
#[derive(Debug)]
pub enum Piece {
    Text(String),
    Value(Box<Expression>),
}

/// Escapes a key for use in a JSON pointer.
pub fn pointer_token(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

/// Fills in one string for a placeholder run `w:1` that has only its input, at the Unix epoch.
pub fn render_text(text: &str, input: Json) -> Result<Value, ExpressionError> {
    Template::from_text(text)?.render(&Scope::of("w:1", &[("input", input)]).at_time(0))
}

impl Template {
    /// Compiles a value, and passes each error to `report` with its JSON pointer under `at`.
    pub fn compile(
        source: &Value,
        at: &str,
        report: &mut impl FnMut(&str, ExpressionError),
    ) -> Self {
        match source {
            Value::String(text) => Self::from_text(text).unwrap_or_else(|cause| {
                report(at, cause);
                Self::Broken
            }),
            Value::Array(items) => Self::List(
                (items.iter().enumerate())
                    .map(|(index, item)| Self::compile(item, &format!("{at}/{index}"), report))
                    .collect(),
            ),
            Value::Object(fields) => Self::Map(
                (fields.iter())
                    .map(|(name, field)| {
                        let at = format!("{at}/{}", pointer_token(name));
                        (name.clone(), Self::compile(field, &at, report))
                    })
                    .collect(),
            ),
            other => Self::Literal(other.clone()),
        }
    }

    fn from_text(text: &str) -> Result<Self, ExpressionError> {
        let mut pieces = Vec::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            let end =
                closing_brace(after).ok_or_else(|| ExpressionError::Unclosed(after.to_owned()))?;
            if !before.is_empty() {
                pieces.push(Piece::Text(before.to_owned()));
            }
            pieces.push(Piece::Value(Box::new(Expression::compile(&after[..end])?)));
            rest = &after[end + 1..];
        }
        Ok(match (pieces.pop(), rest) {
            (None, _) => Self::Literal(text.into()),
            (Some(Piece::Value(only)), "") if pieces.is_empty() => Self::Whole(only),
            (Some(last), _) => {
                pieces.extend([last, Piece::Text(rest.to_owned())]);
                Self::Text(pieces)
            }
        })
    }

    /// Fills in the template.
    pub fn json(&self, scope: &Scope) -> Result<Json, ExpressionError> {
        let value = self.fill(scope)?;
        // The caller reports a value a little past the limit. Far past it, nothing could parse it.
        if !matches!(self, Self::Whole(whole) if whole.path().is_some())
            && value.is_deeper_than(MAX_DEPTH + MAX_DEPTH / 2)
        {
            return Err(ExpressionError::TooDeep);
        }
        Ok(value)
    }

    /// Fills in the template as a tree, which suits only a small value.
    pub fn render(&self, scope: &Scope) -> Result<Value, ExpressionError> {
        Ok(self.json(scope)?.value().clone())
    }

    /// Fills in the template as text, or gives `None` for null.
    pub fn text_unless_null(&self, scope: &Scope) -> Result<Option<String>, ExpressionError> {
        let value = self.json(scope)?;
        Ok((!value.is_null()).then(|| as_text(&value)))
    }

    fn fill(&self, scope: &Scope) -> Result<Json, ExpressionError> {
        Ok(match self {
            Self::Literal(value) => Json::of(value),
            Self::Broken => return Err(ExpressionError::NotCompiled),
            Self::Whole(expression) => expression.evaluate(scope)?,
            Self::Text(pieces) => {
                let texts = pieces.iter().map(|piece| match piece {
                    Piece::Text(text) => Ok(text.clone()),
                    Piece::Value(expression) => expression.evaluate(scope).map(|it| as_text(&it)),
                });
                Json::of(&texts.collect::<Result<String, _>>()?)
            }
            Self::List(items) => {
                let items = items.iter().map(|item| item.fill(scope));
                Json::of(&items.collect::<Result<Vec<_>, _>>()?)
            }
            Self::Map(fields) => {
                let fields = fields.iter().map(|(name, field)| Ok((name, field.fill(scope)?)));
                Json::of(&fields.collect::<Result<IndexMap<_, _>, ExpressionError>>()?)
            }
        })
    }

    /// Returns a string's own text, with a placeholder for each of its expressions.
    pub fn with_values_as(&self, placeholder: &str) -> String {
        match self {
            Self::Literal(Value::String(text)) => text.clone(),
            Self::Text(pieces) => (pieces.iter())
                .map(|piece| match piece {
                    Piece::Text(text) => text,
                    Piece::Value(_) => placeholder,
                })
                .collect(),
            _ => placeholder.to_owned(),
        }
    }

    /// Whether any of the template's expressions reads `now`.
    pub fn reads_the_clock(&self) -> bool {
        match self {
            Self::Literal(_) | Self::Broken => false,
            Self::Whole(expression) => expression.reads_the_clock(),
            Self::Text(_) => self.expressions("").iter().any(|(_, it)| it.reads_the_clock()),
            Self::List(items) => items.iter().any(Self::reads_the_clock),
            Self::Map(fields) => fields.iter().any(|(_, field)| field.reads_the_clock()),
        }
    }

    /// Returns the parts that fill what a `sensitive` pointer marks, each with the rest of the
    /// pointer.
    pub fn parts_at<'p>(&self, pointer: &'p str) -> Vec<(&Self, &'p str)> {
        let inner = pointer.strip_prefix('/').unwrap_or("*");
        let (token, rest) = inner.split_at(inner.find('/').unwrap_or(inner.len()));
        let members: Vec<_> = match self {
            Self::Map(fields) => fields.iter().map(|(key, it)| (pointer_token(key), it)).collect(),
            Self::List(items) => (0..).map(|index: u32| index.to_string()).zip(items).collect(),
            _ => return vec![(self, pointer)],
        };
        let chosen = members.into_iter().filter(|(key, _)| token == "*" || token == key);
        chosen.flat_map(|(_, member)| member.parts_at(rest)).collect()
    }

    /// Lists every expression in the template, with its JSON pointer.
    pub fn expressions(&self, at: &str) -> Vec<(String, &Expression)> {
        match self {
            Self::Literal(_) | Self::Broken => vec![],
            Self::Whole(expression) => vec![(at.to_owned(), expression)],
            Self::Text(pieces) => (pieces.iter())
                .filter_map(|piece| match piece {
                    Piece::Value(expression) => Some((at.to_owned(), &**expression)),
                    Piece::Text(_) => None,
                })
                .collect(),
            Self::List(items) => (items.iter().enumerate())
                .flat_map(|(index, item)| item.expressions(&format!("{at}/{index}")))
                .collect(),
            Self::Map(fields) => (fields.iter())
                .flat_map(|(name, field)| {
                    field.expressions(&format!("{at}/{}", pointer_token(name)))
                })
                .collect(),
        }
    }
}

/// Writes a value as it appears among text: a string without its quotes, and all else as JSON.
pub fn as_text(value: &Json) -> String {
    match serde_json::from_str::<String>(value.text()) {
        Ok(text) => text,
        Err(_) if value.text().contains(['.', 'e']) => {
            value.text().parse::<f64>().map_or(value.text().to_owned(), |real| real.to_string())
        }
        Err(_) => value.text().to_owned(),
    }
}

/// Finds the brace that closes an expression, skipping those of map literals and inside strings.
fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 0;
    let mut quote = None;
    let mut bytes = text.bytes().enumerate();
    while let Some((index, byte)) = bytes.next() {
        match (quote, byte) {
            (Some(_), b'\\') => drop(bytes.next()),
            (Some(open), _) if byte == open => quote = None,
            (None, b'"' | b'\'') => quote = Some(byte),
            (None, b'{') => depth += 1,
            (None, b'}') if depth == 0 => return Some(index),
            (None, b'}') => depth -= 1,
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render(template: &str, input: Value) -> Result<Value, ExpressionError> {
        render_text(template, input.into())
    }

    #[test]
    fn values_keep_their_type_alone_and_become_text_among_words() {
        let input = json!({"t": 85, "r": 85.5, "w": 2.0, "s": "${input.t}", "m": {"b": 1, "a": 2}});
        for (template, expected) in [
            ("${input.t}", json!(85)),
            ("${input.t * 1.8}", json!(153.0)),
            ("${input.r * 2}", json!(171.0)),
            ("${input.t / 2}", json!(42.5)),
            ("${math.round(input.t)} ${math.floor(input.r)}", json!("85 85")),
            ("${[10, 20, 30][input.w]}", json!(30)),
            ("${input.t > 84.5 && input.r < 86}", json!(true)),
            ("${input.t * 1.8}°F on ${run.id}", json!("153°F on w:1")),
            ("${input.s}", json!("${input.t}")),
            ("is ${input.s}", json!("is ${input.t}")),
            ("${{'k': '}'}}", json!({"k": "}"})),
            ("${'$' + '{'}x}", json!("${x}")),
            ("${input.m.map(k, k)}", json!(["a", "b"])),
            ("${[1, 2].map(n, n * 0.5)}", json!([0.5, 1.0])),
            ("${'Ab'.lowerAscii()} ${math.greatest(1, 3)}", json!("ab 3")),
            (
                "${[has(input.x), has(errors.x), errors.x, stale.x]}",
                json!([false, false, null, false]),
            ),
        ] {
            assert_eq!(render(template, input.clone()), Ok(expected), "{template}");
        }
    }

    #[test]
    fn money_keeps_its_cents() {
        let lines = json!([{"price": 19.99}, {"price": 5}, {"price": 0.1}]);
        let input = json!({"total": 25.00, "lines": lines, "big": 18446744073709551615_u64});
        for (expression, expected) in [
            ("input.total / 2", json!(12.5)),
            ("input.total * 15 / 100", json!(3.75)),
            ("[24 / 2, 9007199254740993 / 1]", json!([12, 9007199254740993_u64])),
            ("[div(25, 2), div(-25, 2), div(0.3, 0.1), 25 % 2]", json!([12, -12, 3, 1])),
            ("[0.1 + 0.2, 19.99 * 3, 0.3 - 0.1, 1.1 % 0.5]", json!([0.3, 59.97, 0.2, 0.1])),
            ("[int(19.99 * 100), int(1 / 3 * 3)]", json!([1999, 1])),
            ("[round(2.675, 2), round(-1.005, 2), round(10 / 3, 2)]", json!([2.68, -1.01, 3.33])),
            ("[round(2.5), round(1250, -2), round(7, 2)]", json!([3, 1300, 7])),
            ("[math.round(2.675, 2), (2.675).round(1)]", json!([2.68, 2.7])),
            ("sum(input.lines.map(line, line.price))", json!(25.09)),
            ("[[1, 2].sum(), sum([])]", json!([3, 0])),
            ("input.lines.map(line, line.price).sort()", json!([0.1, 5, 19.99])),
            ("input.lines.sortBy(line, -line.price)[1]", json!({"price": 5})),
            ("input.big - 1", json!(18446744073709551614_u64)),
        ] {
            let value = render(&format!("${{{expression}}}"), input.clone());
            assert_eq!(value, Ok(expected), "{expression}");
        }
    }

    #[test]
    fn dates_are_read_as_they_are_written() {
        for (expression, expected) in [
            ("date(timestamp('2027-05-03') + duration('30d'))", json!("2027-06-02")),
            ("[duration('1d 12h'), duration('-1.5m')]", json!(["129600000ms", "-90000ms"])),
            ("timestamp('2027-05-03T01:30:00+02:00').getHours()", json!(23)),
            ("timestamp('2027-05-03T01:30:00+02:00').getDate()", json!(2)),
            ("timestamp('2027-05-03T01:30:00Z').getHours('Asia/Shanghai')", json!(9)),
            ("timestamp('2027-05-03 14:00', 'Europe/Oslo')", json!("2027-05-03T14:00:00+02:00")),
            ("date('2027-05-03T23:00:00Z', 'Europe/Oslo')", json!("2027-05-04")),
            ("(timestamp('1970-01-03') - now).getHours()", json!(48)),
        ] {
            let value = render(&format!("${{{expression}}}"), json!({}));
            assert_eq!(value, Ok(expected), "{expression}");
        }
    }

    #[test]
    fn work_is_bounded_far_above_real_use() {
        let items: Vec<_> = (0..10_000).map(|n| json!({"n": n, "tag": "a-b"})).collect();
        let input = json!({"items": items, "ids": [3, 5, 7], "text": "x".repeat(500_000)});
        for (template, expected) in [
            ("${input.items.filter(i, i.n in input.ids).map(i, i.n)}", json!([3, 5, 7])),
            ("${input.items.all(i, input.items[i.n].n < size(input.items))}", json!(true)),
            ("${input.items.map(i, i.tag.split('-').join('+')).distinct()}", json!(["a+b"])),
            ("${size(input.text.replace('x', 'yz'))}", json!(1_000_000)),
            ("${input.ids.sortBy(n, -n)[0]} ${'ab'.matches('^a')}", json!("7 true")),
        ] {
            assert_eq!(render(template, input.clone()), Ok(expected), "{template}");
        }
        let doubling = format!("${{[input.text]{}}}", ".map(a, a + a)".repeat(9));
        for template in [
            "${lists.range(9999).all(a, lists.range(9999).all(b, lists.range(9999).all(c, true)))}",
            "${input.items.map(i, input.text)}",
            "${size(input.items.map(i, input.text)) > 0 || true}",
            "${input.text.replace('x', input.text)}",
            "${input.items.map(i, '').join(input.text)}",
            "${lists.range(100000).distinct()}",
            "${input.text.indexOf(input.text.substring(9) + 'y')}",
            "${input.text.matches('x{1,500}y')}",
            &format!("${{{}input.text{}}}", "'%x'.format([".repeat(8), "])".repeat(8)),
            &doubling,
        ] {
            let error = render(template, input.clone()).unwrap_err().to_string();
            assert!(error.contains("more than 5000000 values"), "{template}: {error}");
        }
    }

    #[test]
    fn bad_expressions_are_errors_and_never_panics() {
        let deep = format!("${{{}1{}}}", "(".repeat(900), ")".repeat(900));
        let long = format!("${{1{}}}", "+1".repeat(900));
        for template in [
            "${input.missing}",
            "${1 / 0}",
            "${1.0 / 0.0}",
            "${div(1, 0)}",
            "${round('1', 2)}",
            "${sum(['a'])}",
            "${[1, 'a'].sort()}",
            "${duration('1month')}",
            "${duration('1h30')}",
            "${timestamp('03-05-27')}",
            "${timestamp('2027-05-03 14:00')}",
            "${timestamp('2027-10-31 02:30', 'Europe/Oslo')}",
            "${9223372036854775807 + 1}",
            "${'a' + 1}",
            "${[1][5]}",
            "${}",
            "${1 +}",
            "${'open}",
            "${input",
            &deep,
            &long,
        ] {
            assert!(render(template, json!({})).is_err(), "{template}");
        }
        assert_eq!(render(&format!("${{1{}}}", "+1".repeat(46)), json!({})), Ok(json!(47)));
    }
}
