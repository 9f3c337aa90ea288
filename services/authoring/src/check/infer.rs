//! The shape of an expression's value, and the mistakes met on the way to it.

use belay_spec::expr::{Template, VARIABLES, knows_function, operands};
use belay_spec::plan::Fault;
use belay_spec::suggest::choose_among;
use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, Expr, LiteralValue, operators};

use super::guards::{Present, field_access, path_of, proved_by, text_of};
use super::shape::{Shape, Types};

/// Names that CEL itself defines: its types, and the namespaces of its extensions.
const CEL_NAMES: [&str; 15] = [
    "bool",
    "bytes",
    "double",
    "google",
    "int",
    "list",
    "lists",
    "map",
    "math",
    "null_type",
    "optional",
    "string",
    "strings",
    "type",
    "uint",
];

/// What expressions can see at one point of a workflow.
#[derive(Clone)]
pub(super) struct Sight<'a> {
    /// Later entries hide earlier ones.
    pub variables: Vec<(&'a str, Shape<'a>)>,
    pub present: Present,
}

pub(super) struct Inference<'f> {
    pub at: String,
    pub faults: &'f mut Vec<Fault>,
}

impl<'a> Sight<'a> {
    pub fn with(&self, name: &'a str, shape: Shape<'a>) -> Self {
        let mut inner = self.clone();
        inner.variables.push((name, shape));
        inner
    }

    pub fn assuming(&self, condition: &IdedExpr, outcome: bool) -> Self {
        Self { present: &self.present | &proved_by(condition, outcome), ..self.clone() }
    }

    pub fn template(&self, template: &'a Template, at: &str, faults: &mut Vec<Fault>) -> Shape<'a> {
        match template {
            Template::Literal(value) => Shape::Literal(value),
            Template::Broken => Shape::Any,
            Template::Whole(whole) => {
                Inference { at: at.into(), faults }.infer(whole.syntax(), self)
            }
            Template::Text(_) => {
                for (at, expression) in template.expressions(at) {
                    Inference { at, faults }.infer(expression.syntax(), self);
                }
                Shape::TEXT
            }
            Template::List(items) => {
                let shapes = (items.iter().enumerate())
                    .map(|(index, item)| self.template(item, &format!("{at}/{index}"), faults));
                Shape::Tuple(shapes.collect())
            }
            Template::Map(fields) => Shape::Object(
                (fields.iter())
                    .map(|(name, field)| {
                        let at = format!("{at}/{}", belay_spec::expr::pointer_token(name));
                        (name.as_str(), self.template(field, &at, faults))
                    })
                    .collect(),
            ),
        }
    }
}

impl Inference<'_> {
    pub fn infer<'a>(&mut self, node: &'a IdedExpr, sight: &Sight<'a>) -> Shape<'a> {
        if let Some((operand, name)) = field_access(node) {
            return self.field(operand, name, sight, path_of(node));
        }
        match &node.expr {
            Expr::Ident(name) => self.variable(name, sight),
            Expr::Literal(LiteralValue::String(_)) => Shape::TEXT,
            Expr::Literal(LiteralValue::Boolean(_)) => Shape::TRUTH,
            Expr::Literal(LiteralValue::Int(_)) => Shape::Of(Types::INTEGER),
            Expr::Literal(LiteralValue::Double(_)) => Shape::Of(Types::NUMBER),
            // `has` may ask about any field, but about no state that does not exist.
            Expr::Select(test) => {
                let shape = self.infer(&test.operand, sight);
                if path_of(&test.operand).is_some_and(|path| path == ["steps"])
                    && let Err(states) = shape.field(&test.field)
                {
                    self.no_such_field("steps", &test.field, &shape, states);
                }
                Shape::TRUTH
            }
            Expr::Call(call) => self.call(call, sight),
            Expr::Comprehension(fold) => self.fold(fold, sight),
            Expr::Map(_) if operands(node).iter().step_by(2).all(|key| text_of(key).is_some()) => {
                let entries = operands(node);
                let fields = entries
                    .chunks(2)
                    .filter_map(|entry| Some((text_of(entry[0])?, self.infer(entry[1], sight))));
                Shape::Object(fields.collect())
            }
            other => {
                operands(node).into_iter().for_each(|operand| drop(self.infer(operand, sight)));
                match other {
                    Expr::List(_) => Shape::Of(Types::ARRAY),
                    Expr::Map(_) => Shape::Of(Types::OBJECT),
                    _ => Shape::Any,
                }
            }
        }
    }

    fn fault<'a>(&mut self, cause: String, fix: impl Into<String>) -> Shape<'a> {
        self.faults.push(Fault::new(&self.at, cause, fix));
        Shape::Any
    }

    fn variable<'a>(&mut self, name: &str, sight: &Sight<'a>) -> Shape<'a> {
        match (sight.variables.iter().rfind(|(known, _)| *known == name), name) {
            (Some((_, shape)), _) => shape.clone(),
            _ if CEL_NAMES.contains(&name) => Shape::Any,
            (_, "result") => self.fault(
                "`result` is known only after a state's own action".to_owned(),
                "read an earlier state's result as `steps.NAME`",
            ),
            (_, "item") => self
                .fault("`item` is known only inside `for_each`".to_owned(), "move this under `do`"),
            _ => {
                self.fault(format!("there is no variable `{name}`"), choose_among(name, VARIABLES))
            }
        }
    }

    fn field<'a>(
        &mut self,
        operand: &'a IdedExpr,
        name: &str,
        sight: &Sight<'a>,
        path: Option<Vec<String>>,
    ) -> Shape<'a> {
        let shape = self.infer(operand, sight);
        let is_present = path.as_ref().is_some_and(|path| sight.present.contains(path));
        let owner = path_of(operand).map_or("the value".to_owned(), |path| path.join("."));
        // A macro's own variable may go by any name.
        let is_hidden = sight.variables.iter().filter(|(known, _)| *known == owner).count() > 1;
        match (shape.field(name), if is_hidden { "" } else { owner.as_str() }) {
            (Ok(_), "steps") if !is_present => self.fault(
                format!("`steps.{name}` may be missing: some path skips `{name}` or leaves it by on_error"),
                format!("guard it with `has(steps.{name})`"),
            ),
            (Ok(_), "error") if !sight.present.contains(&vec![owner.clone()]) => self.fault(
                "`error` may be null: some path comes here without taking on_error".to_owned(),
                "guard it with `error != null`",
            ),
            (Ok(field), _) => field,
            (Err(_), _) if is_present => Shape::Any,
            (Err(listed), _) => self.no_such_field(&owner, name, &shape, listed),
        }
    }

    fn no_such_field<'a>(
        &mut self,
        owner: &str,
        name: &str,
        shape: &Shape,
        listed: Vec<&str>,
    ) -> Shape<'a> {
        if !shape.types().overlaps(Types::OBJECT) {
            let cause =
                format!("`{owner}` is of type {}, and has no `{name}`", shape.types().describe());
            return self.fault(cause, format!("remove `.{name}`"));
        }
        let cause = match owner {
            "steps" => format!("there is no state `{name}` with an action"),
            _ => format!("`{owner}` has no field `{name}`"),
        };
        self.fault(cause, choose_among(name, listed))
    }

    fn call<'a>(&mut self, call: &'a CallExpr, sight: &Sight<'a>) -> Shape<'a> {
        let name = call.func_name.as_str();
        match (name, &call.args[..]) {
            (operators::CONDITIONAL, [condition, yes, no]) => {
                self.infer(condition, sight);
                let yes = self.infer(yes, &sight.assuming(condition, true));
                let no = self.infer(no, &sight.assuming(condition, false));
                return Shape::Of(yes.types().or(no.types()));
            }
            // In CEL either side of && and || can settle it, and so guard the other.
            (operators::LOGICAL_AND | operators::LOGICAL_OR, [a, b]) => {
                let goes_on = name == operators::LOGICAL_AND;
                self.infer(a, &sight.assuming(b, goes_on));
                self.infer(b, &sight.assuming(a, goes_on));
                return Shape::TRUTH;
            }
            _ => {}
        }
        let operands = call.target.as_deref().into_iter().chain(&call.args);
        let shapes: Vec<_> = operands.map(|operand| self.infer(operand, sight)).collect();
        let all = |types: Types| shapes.iter().all(|shape| shape.types().or(types) == types);
        let namespace = call.target.as_deref().and_then(path_of).map(|path| path.join("."));
        match name {
            operators::INDEX if shapes[0].types() == Types::ARRAY => shapes[0].item(),
            operators::EQUALS | operators::NOT_EQUALS => {
                self.equality(shapes[0].types(), shapes[1].types())
            }
            operators::LOGICAL_NOT | operators::IN => Shape::TRUTH,
            operators::LESS
            | operators::LESS_EQUALS
            | operators::GREATER
            | operators::GREATER_EQUALS => Shape::TRUTH,
            operators::ADD if all(Types::STRING) => Shape::TEXT,
            operators::ADD | operators::SUBSTRACT if !all(Types::NUMBER) => Shape::Any,
            operators::ADD | operators::SUBSTRACT | operators::MULTIPLY | operators::DIVIDE => {
                Shape::Of(Types::NUMBER)
            }
            "size" | "int" => Shape::Of(Types::INTEGER),
            "string" => Shape::TEXT,
            _ if !name.starts_with(char::is_alphabetic) || knows_function(name) => Shape::Any,
            _ if namespace.is_some_and(|space| knows_function(&format!("{space}.{name}"))) => {
                Shape::Any
            }
            _ => self.fault(
                format!("CEL has no function `{name}`"),
                "see https://cel.dev for its functions",
            ),
        }
    }

    /// CEL finds values of two types unequal, with no error.
    fn equality<'a>(&mut self, left: Types, right: Types) -> Shape<'a> {
        let scalars = [Types::BOOLEAN, Types::NUMBER, Types::STRING];
        let kind = |types: Types| scalars.into_iter().find(|kind| types.or(*kind) == *kind);
        if kind(left).zip(kind(right)).is_some_and(|(left, right)| left != right) {
            let cause =
                format!("the types {} and {} are never equal", left.describe(), right.describe());
            self.fault(cause, "add or remove the quotes, or convert one side, as with `string(…)`");
        }
        Shape::TRUTH
    }

    fn fold<'a>(&mut self, fold: &'a ComprehensionExpr, sight: &Sight<'a>) -> Shape<'a> {
        let range = self.infer(&fold.iter_range, sight);
        let is_list = range.types() == Types::ARRAY && fold.iter_var2.is_none();
        let mut inner = sight.with(&fold.iter_var, if is_list { range.item() } else { Shape::Any });
        for name in [&fold.accu_var].into_iter().chain(&fold.iter_var2) {
            inner = inner.with(name, Shape::Any);
        }
        self.infer(&fold.loop_step, &inner);
        // `filter` only ever appends its own variable.
        let appends = |node: &IdedExpr| matches!(&node.expr, Expr::List(list) if list.elements.iter().all(|item| item.expr == Expr::Ident(fold.iter_var.clone())));
        let is_filter =
            operands(&fold.loop_step).into_iter().flat_map(operands).last().is_some_and(appends);
        if is_list && is_filter { Shape::List(Box::new(range.item())) } else { Shape::Any }
    }
}
