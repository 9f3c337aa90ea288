//! Infers the shape of an expression's value, and reports the type errors in it.

use belay_spec::expr::{Template, VARIABLES, knows_function, operands};
use belay_spec::plan::SpecError;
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

/// The variables and the guarded paths that expressions can use at one point of a workflow.
#[derive(Clone)]
pub(super) struct TypeEnv<'a> {
    /// The shape of each variable. Later entries shadow earlier ones.
    pub variables: Vec<(&'a str, Shape<'a>)>,
    pub present: Present,
}

pub(super) struct Inference<'f> {
    pub at: String,
    pub errors: &'f mut Vec<SpecError>,
}

impl<'a> TypeEnv<'a> {
    pub fn with(&self, name: &'a str, shape: Shape<'a>) -> Self {
        let mut inner = self.clone();
        inner.variables.push((name, shape));
        inner
    }

    pub fn assuming(&self, condition: &IdedExpr, outcome: bool) -> Self {
        Self { present: &self.present | &proved_by(condition, outcome), ..self.clone() }
    }

    pub fn template(
        &self,
        template: &'a Template,
        at: &str,
        errors: &mut Vec<SpecError>,
    ) -> Shape<'a> {
        match template {
            Template::Literal(value) => Shape::Literal(value),
            Template::Broken => Shape::Any,
            Template::Whole(whole) => {
                Inference { at: at.into(), errors }.infer(whole.syntax(), self)
            }
            Template::Text(_) => {
                for (at, expression) in template.expressions(at) {
                    Inference { at, errors }.infer(expression.syntax(), self);
                }
                Shape::STRING
            }
            Template::List(items) => {
                let shapes = (items.iter().enumerate())
                    .map(|(index, item)| self.template(item, &format!("{at}/{index}"), errors));
                Shape::Tuple(shapes.collect())
            }
            Template::Map(fields) => Shape::Object(
                (fields.iter())
                    .map(|(name, field)| {
                        let at = format!("{at}/{}", belay_spec::expr::pointer_token(name));
                        (name.as_str(), self.template(field, &at, errors))
                    })
                    .collect(),
            ),
        }
    }
}

impl Inference<'_> {
    pub fn infer<'a>(&mut self, node: &'a IdedExpr, env: &TypeEnv<'a>) -> Shape<'a> {
        if let Some((operand, name)) = field_access(node) {
            return self.field(operand, name, env, path_of(node));
        }
        match &node.expr {
            Expr::Ident(name) => self.variable(name, env),
            Expr::Literal(LiteralValue::String(_)) => Shape::STRING,
            Expr::Literal(LiteralValue::Boolean(_)) => Shape::BOOLEAN,
            Expr::Literal(LiteralValue::Int(_)) => Shape::Of(Types::INTEGER),
            Expr::Literal(LiteralValue::Double(_)) => Shape::Of(Types::NUMBER),
            // `has` may ask about any field, but not about a state that does not exist.
            Expr::Select(test) => {
                let shape = self.infer(&test.operand, env);
                if path_of(&test.operand).is_some_and(|path| path == ["steps"])
                    && let Err(states) = shape.field(&test.field)
                {
                    self.no_such_field("steps", &test.field, &shape, states);
                }
                Shape::BOOLEAN
            }
            Expr::Call(call) => self.call(call, env),
            Expr::Comprehension(fold) => self.fold(fold, env),
            Expr::Map(_) if operands(node).iter().step_by(2).all(|key| text_of(key).is_some()) => {
                let entries = operands(node);
                let fields = entries
                    .chunks(2)
                    .filter_map(|entry| Some((text_of(entry[0])?, self.infer(entry[1], env))));
                Shape::Object(fields.collect())
            }
            other => {
                operands(node).into_iter().for_each(|operand| drop(self.infer(operand, env)));
                match other {
                    Expr::List(_) => Shape::Of(Types::ARRAY),
                    Expr::Map(_) => Shape::Of(Types::OBJECT),
                    _ => Shape::Any,
                }
            }
        }
    }

    fn report<'a>(&mut self, cause: String, fix: impl Into<String>) -> Shape<'a> {
        self.errors.push(SpecError::new(&self.at, cause, fix));
        Shape::Any
    }

    fn variable<'a>(&mut self, name: &str, env: &TypeEnv<'a>) -> Shape<'a> {
        match (env.variables.iter().rfind(|(known, _)| *known == name), name) {
            (Some((_, shape)), _) => shape.clone(),
            _ if CEL_NAMES.contains(&name) => Shape::Any,
            // A contract's expressions have only a few variables, and none of a workflow's.
            _ if env.variables.iter().all(|(known, _)| *known != "steps") => {
                let known = env.variables.iter().map(|(known, _)| *known);
                self.report(format!("there is no variable `{name}`"), choose_among(name, known))
            }
            (_, "result") => self.report(
                "`result` is known only after a state's own action".to_owned(),
                "read an earlier state's result as `steps.NAME`",
            ),
            (_, "item") => self.report(
                "`item` is known only inside `for_each`".to_owned(),
                "move this under `do`",
            ),
            _ => {
                self.report(format!("there is no variable `{name}`"), choose_among(name, VARIABLES))
            }
        }
    }

    fn field<'a>(
        &mut self,
        operand: &'a IdedExpr,
        name: &str,
        env: &TypeEnv<'a>,
        path: Option<Vec<String>>,
    ) -> Shape<'a> {
        let shape = self.infer(operand, env);
        let is_present = path.as_ref().is_some_and(|path| env.present.contains(path));
        let owner = path_of(operand).map_or("the value".to_owned(), |path| path.join("."));
        // A macro's own variable may shadow `steps` or `error`.
        let is_hidden = env.variables.iter().filter(|(known, _)| *known == owner).count() > 1;
        match (shape.field(name), if is_hidden { "" } else { owner.as_str() }) {
            (Ok(_), "steps") if !is_present => self.report(
                format!("`steps.{name}` may be missing: some path skips `{name}` or leaves it by on_error"),
                format!("guard it with `has(steps.{name})`"),
            ),
            (Ok(_), "error") if !env.present.contains(&vec![owner.clone()]) => self.report(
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
            return self.report(cause, format!("remove `.{name}`"));
        }
        let cause = match owner {
            "steps" => format!("there is no state `{name}` with an action"),
            _ => format!("`{owner}` has no field `{name}`"),
        };
        self.report(cause, choose_among(name, listed))
    }

    fn call<'a>(&mut self, call: &'a CallExpr, env: &TypeEnv<'a>) -> Shape<'a> {
        let name = call.func_name.as_str();
        match (name, &call.args[..]) {
            (operators::CONDITIONAL, [condition, yes, no]) => {
                self.infer(condition, env);
                let yes = self.infer(yes, &env.assuming(condition, true));
                let no = self.infer(no, &env.assuming(condition, false));
                return Shape::Of(yes.types().or(no.types()));
            }
            // In CEL either side of && and || can decide the result, and so guard the other.
            (operators::LOGICAL_AND | operators::LOGICAL_OR, [a, b]) => {
                let goes_on = name == operators::LOGICAL_AND;
                self.infer(a, &env.assuming(b, goes_on));
                self.infer(b, &env.assuming(a, goes_on));
                return Shape::BOOLEAN;
            }
            _ => {}
        }
        let operands = call.target.as_deref().into_iter().chain(&call.args);
        let shapes: Vec<_> = operands.map(|operand| self.infer(operand, env)).collect();
        let all = |types: Types| shapes.iter().all(|shape| shape.types().or(types) == types);
        let namespace = call.target.as_deref().and_then(path_of).map(|path| path.join("."));
        match name {
            operators::INDEX if shapes[0].types() == Types::ARRAY => shapes[0].item(),
            operators::EQUALS | operators::NOT_EQUALS => {
                self.equality(shapes[0].types(), shapes[1].types())
            }
            operators::LOGICAL_NOT | operators::IN => Shape::BOOLEAN,
            operators::LESS
            | operators::LESS_EQUALS
            | operators::GREATER
            | operators::GREATER_EQUALS => Shape::BOOLEAN,
            operators::ADD if all(Types::STRING) => Shape::STRING,
            operators::ADD | operators::SUBSTRACT if !all(Types::NUMBER) => Shape::Any,
            operators::ADD | operators::SUBSTRACT | operators::MULTIPLY | operators::DIVIDE => {
                Shape::Of(Types::NUMBER)
            }
            "size" | "int" => Shape::Of(Types::INTEGER),
            "string" => Shape::STRING,
            _ if !name.starts_with(char::is_alphabetic) || knows_function(name) => Shape::Any,
            _ if namespace.is_some_and(|space| knows_function(&format!("{space}.{name}"))) => {
                Shape::Any
            }
            _ => self.report(
                format!("CEL has no function `{name}`"),
                "see https://cel.dev for its functions",
            ),
        }
    }

    /// Reports a comparison of two different types, which CEL silently treats as unequal.
    fn equality<'a>(&mut self, left: Types, right: Types) -> Shape<'a> {
        let scalars = [Types::BOOLEAN, Types::NUMBER, Types::STRING];
        let kind = |types: Types| scalars.into_iter().find(|kind| types.or(*kind) == *kind);
        if kind(left).zip(kind(right)).is_some_and(|(left, right)| left != right) {
            let cause =
                format!("the types {} and {} are never equal", left.describe(), right.describe());
            self.report(
                cause,
                "add or remove the quotes, or convert one side, as with `string(…)`",
            );
        }
        Shape::BOOLEAN
    }

    fn fold<'a>(&mut self, fold: &'a ComprehensionExpr, env: &TypeEnv<'a>) -> Shape<'a> {
        let range = self.infer(&fold.iter_range, env);
        let is_list = range.types() == Types::ARRAY && fold.iter_var2.is_none();
        let mut inner = env.with(&fold.iter_var, if is_list { range.item() } else { Shape::Any });
        for name in [&fold.accu_var].into_iter().chain(&fold.iter_var2) {
            inner = inner.with(name, Shape::Any);
        }
        self.infer(&fold.loop_step, &inner);
        // A `filter` is recognised by appending only its own variable.
        let appends = |node: &IdedExpr| matches!(&node.expr, Expr::List(list) if list.elements.iter().all(|item| item.expr == Expr::Ident(fold.iter_var.clone())));
        let is_filter =
            operands(&fold.loop_step).into_iter().flat_map(operands).last().is_some_and(appends);
        if is_list && is_filter { Shape::List(Box::new(range.item())) } else { Shape::Any }
    }
}
