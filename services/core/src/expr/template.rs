//! A JSON value whose strings may hold `${…}` expressions.

use serde_json::Value;

use super::{Expression, Scope};
use crate::Json;
use crate::run::Flow;

#[derive(Debug)]
pub(crate) enum Template {
    Literal(Value),
    /// A string that is exactly `${…}`, and keeps the value's type.
    Whole(Box<Expression>),
    Text(Vec<Piece>),
    List(Vec<Template>),
    Map(Vec<(String, Template)>),
    /// Stands in for a string that did not compile, so that the rest can still be checked.
    Broken,
}

#[derive(Debug)]
pub(crate) enum Piece {
    Text(String),
    Value(Box<Expression>),
}

/// A key as it is written in a JSON pointer.
pub(crate) fn pointer_token(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

/// One string as it would be filled in for a run `w:1` that has only its input so far.
pub fn render_text(text: &str, input: Json) -> Result<Value, String> {
    let flow = Flow::new("w".into(), input);
    Template::from_text(text)?.render(&Scope { run_id: "w:1".into(), flow: &flow, item: None })
}

impl Template {
    /// Reports each fault with its JSON pointer.
    pub fn compile(source: &Value, at: &str, fault: &mut impl FnMut(&str, String)) -> Self {
        match source {
            Value::String(text) => Self::from_text(text).unwrap_or_else(|cause| {
                fault(at, cause);
                Self::Broken
            }),
            Value::Array(items) => Self::List(
                (items.iter().enumerate())
                    .map(|(index, item)| Self::compile(item, &format!("{at}/{index}"), fault))
                    .collect(),
            ),
            Value::Object(fields) => Self::Map(
                (fields.iter())
                    .map(|(name, field)| {
                        let at = format!("{at}/{}", pointer_token(name));
                        (name.clone(), Self::compile(field, &at, fault))
                    })
                    .collect(),
            ),
            other => Self::Literal(other.clone()),
        }
    }

    fn from_text(text: &str) -> Result<Self, String> {
        let (mut pieces, mut rest) = (Vec::new(), text);
        while let Some((before, after)) = rest.split_once("${") {
            let end = closing_brace(after).ok_or(format!("`${{{after}` has no closing `}}`"))?;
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

    /// As [`Self::render`], but a value that is only passed on is shared and not copied.
    pub fn json(&self, scope: &Scope) -> Result<Json, String> {
        let held = if let Self::Whole(expression) = self { expression.held(scope) } else { None };
        held.map_or_else(|| self.render(scope).map(Json::from), Ok)
    }

    pub fn render(&self, scope: &Scope) -> Result<Value, String> {
        Ok(match self {
            Self::Literal(value) => value.clone(),
            Self::Broken => return Err("the expression did not compile".to_owned()),
            Self::Whole(expression) => expression.evaluate(scope)?,
            Self::Text(pieces) => {
                let texts = pieces.iter().map(|piece| match piece {
                    Piece::Text(text) => Ok(text.clone()),
                    Piece::Value(expression) => expression.evaluate(scope).map(as_text),
                });
                texts.collect::<Result<String, _>>()?.into()
            }
            Self::List(items) => items.iter().map(|t| t.render(scope)).collect::<Result<_, _>>()?,
            Self::Map(fields) => {
                let fields = fields.iter().map(|(name, t)| Ok((name.clone(), t.render(scope)?)));
                Value::Object(fields.collect::<Result<_, String>>()?)
            }
        })
    }

    /// Every expression in the template, with its JSON pointer.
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

fn as_text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or(0.0).to_string(),
        other => other.to_string(),
    }
}

/// Braces of map literals, and those inside strings, do not close the expression.
fn closing_brace(text: &str) -> Option<usize> {
    let (mut depth, mut quote, mut bytes) = (0, None, text.bytes().enumerate());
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

    fn render(template: &str, input: Value) -> Result<Value, String> {
        render_text(template, input.into())
    }

    #[test]
    fn values_keep_their_type_alone_and_become_text_among_words() {
        let input = json!({"t": 85, "r": 85.5, "w": 2.0, "s": "${input.t}", "m": {"b": 1, "a": 2}});
        for (template, expected) in [
            ("${input.t}", json!(85)),
            ("${input.t * 1.8}", json!(153.0)),
            ("${input.r * 2}", json!(171.0)),
            ("${input.t / 2}", json!(42)),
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
            let fault = render(template, input.clone()).unwrap_err();
            assert!(fault.contains("more than 5000000 values"), "{template}: {fault}");
        }
    }

    #[test]
    fn faults_are_errors_and_never_panics() {
        let deep = format!("${{{}1{}}}", "(".repeat(900), ")".repeat(900));
        let long = format!("${{1{}}}", "+1".repeat(900));
        for template in [
            "${input.missing}",
            "${1 / 0}",
            "${1.0 / 0.0}",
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
