//! Builds the nodes that the rewrites insert into a CEL syntax tree.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr};

/// Why registering an inserted function cannot fail.
pub(super) const NO_CLASH: &str = "no CEL name starts with @";

pub(super) fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

pub(super) fn call(function: &str, args: Vec<IdedExpr>) -> IdedExpr {
    node(Expr::Call(CallExpr { func_name: function.to_owned(), target: None, args }))
}
