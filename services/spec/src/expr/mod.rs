//! CEL expressions over a run's data.

mod cost;
mod dialect;
mod numbers;
mod scope;
mod syntax;
mod template;
mod times;
mod values;

use std::collections::BTreeSet;

use belay_protocol::json::MAX_DEPTH;
use belay_protocol::{Code, Json, StepError};
use cel::IdedExpr;
use cel::common::ast::{EntryExpr, Expr};

pub use dialect::knows_function;
pub use scope::{ByName, NOW, SCHEDULED_AT, Scope, VARIABLES, Variables};
pub use template::render_text;
pub use template::{Piece, Template, as_text, pointer_token};

const MAX_SOURCE_BYTES: usize = 4096;

/// Why an expression or a template could not be compiled or evaluated.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ExpressionError {
    #[error("the expression is longer than {MAX_SOURCE_BYTES} bytes")]
    TooLong,
    #[error("`{expression}` is not valid CEL: {cause}")]
    Syntax { expression: String, cause: String },
    #[error("`${{{0}` has no closing `}}`")]
    Unclosed(String),
    #[error("the expression did not compile")]
    NotCompiled,
    #[error("`{expression}` failed: {cause}")]
    Failed { expression: String, cause: String },
    #[error("`{expression}` gave {value:?}, not true or false")]
    NotBoolean { expression: String, value: Json },
    #[error("the value nests more than {MAX_DEPTH} levels deep; flatten it")]
    TooDeep,
}

impl From<ExpressionError> for StepError {
    fn from(error: ExpressionError) -> Self {
        Code::ExpressionError.error(error.to_string())
    }
}

/// A compiled CEL expression.
#[derive(Debug)]
pub struct Expression {
    source: String,
    /// The syntax tree as it was written, which the checker reads.
    syntax: IdedExpr,
    /// The rewritten tree that is evaluated; see [`dialect`].
    program: IdedExpr,
    /// Each use of a variable, as its name and then the fixed fields that are taken from it.
    reads: BTreeSet<Vec<String>>,
    /// The names in a plain `a.b.c`, which is read straight from the JSON and so keeps its key
    /// order.
    path: Option<Vec<String>>,
}

impl Expression {
    /// Parses an expression, and prepares it for evaluation.
    pub fn compile(source: &str) -> Result<Self, ExpressionError> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(ExpressionError::TooLong);
        }
        let source = source.trim();
        let syntax = dialect::parse(source)
            .map_err(|cause| ExpressionError::Syntax { expression: source.to_owned(), cause })?;
        let mut reads = BTreeSet::new();
        collect_reads(&syntax, &mut Vec::new(), &mut reads);
        let program = cost::meter(dialect::rewrite(syntax.clone()));
        let path = plain_path(&syntax);
        Ok(Self { source: source.to_owned(), syntax, program, reads, path })
    }

    /// Returns the expression's text.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Returns the syntax tree as it was written.
    pub fn syntax(&self) -> &IdedExpr {
        &self.syntax
    }

    /// Lists each variable that is used, with the field taken from it if that is a fixed one.
    pub fn reads(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.reads.iter().map(|path| (path[0].as_str(), path.get(1).map(String::as_str)))
    }

    /// Whether the expression reads `now`.
    pub fn reads_the_clock(&self) -> bool {
        self.reads.iter().any(|path| path[0] == NOW)
    }

    /// Returns the data that the expression's value can derive from, each with the key that it is
    /// under.
    pub fn sources(&self, scope: &Scope) -> Vec<(&str, Json)> {
        self.reads.iter().flat_map(|path| scope.reached_by(path)).collect()
    }

    /// Returns the names in the expression, if it is a plain `a.b.c`.
    pub fn path(&self) -> Option<&[String]> {
        self.path.as_deref()
    }

    /// Evaluates the expression. A value that is only passed on is shared rather than copied.
    pub fn evaluate(&self, scope: &Scope) -> Result<Json, ExpressionError> {
        if let Some(value) = self.path.as_ref().and_then(|path| scope.follow(path)) {
            return Ok(value.clone());
        }
        cost::bounded(|| {
            let value = dialect::resolve(&self.program, scope.bind(self.reads()));
            values::to_json(&value.map_err(|error| error.to_string())?)
        })
        .map_err(|cause| ExpressionError::Failed { expression: self.source.clone(), cause })
    }

    /// Evaluates the expression as a condition, which must give true or false.
    pub fn holds(&self, scope: &Scope) -> Result<bool, ExpressionError> {
        let value = self.evaluate(scope)?;
        let truth = value.text().parse();
        truth.map_err(|_| ExpressionError::NotBoolean { expression: self.source.clone(), value })
    }
}

fn plain_path(node: &IdedExpr) -> Option<Vec<String>> {
    match &node.expr {
        Expr::Ident(name) => Some(vec![name.clone()]),
        Expr::Select(select) if !select.test => {
            let mut path = plain_path(&select.operand)?;
            path.push(select.field.clone());
            Some(path)
        }
        _ => None,
    }
}

/// Lists the operands of a node. A comprehension has none here, since it binds names and so needs
/// separate handling.
pub fn operands(node: &IdedExpr) -> Vec<&IdedExpr> {
    match &node.expr {
        Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
        Expr::Select(select) => vec![&select.operand],
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Map(map) => (map.entries.iter())
            .flat_map(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                EntryExpr::StructField(field) => vec![&field.value],
            })
            .collect(),
        _ => vec![],
    }
}

fn collect_reads<'a>(
    node: &'a IdedExpr,
    bound: &mut Vec<&'a String>,
    reads: &mut BTreeSet<Vec<String>>,
) {
    // `has(a.b)` needs the same data as `a.b`.
    let path = match &node.expr {
        Expr::Select(select) => {
            plain_path(&select.operand).map(|path| [path, vec![select.field.clone()]].concat())
        }
        _ => plain_path(node),
    };
    match (path, &node.expr) {
        (Some(path), _) if bound.contains(&&path[0]) => {}
        (Some(path), _) => drop(reads.insert(path)),
        (_, Expr::Comprehension(fold)) => {
            collect_reads(&fold.iter_range, bound, reads);
            let outer = bound.len();
            bound.extend([&fold.iter_var, &fold.accu_var].into_iter().chain(&fold.iter_var2));
            for part in [&fold.accu_init, &fold.loop_cond, &fold.loop_step, &fold.result] {
                collect_reads(part, bound, reads);
            }
            bound.truncate(outer);
        }
        _ => operands(node).into_iter().for_each(|operand| collect_reads(operand, bound, reads)),
    }
}
