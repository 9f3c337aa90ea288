//! Works out which values a condition proves to be present, as `has(steps.x)` does.

use std::collections::BTreeSet;

use cel::IdedExpr;
use cel::common::ast::{Expr, LiteralValue, operators};

/// A set of paths, such as `["steps", "x"]`, that are sure to have a value.
pub(super) type Present = BTreeSet<Vec<String>>;

/// Returns the paths that are present whenever `condition` gives `outcome`.
pub(super) fn proved_by(condition: &IdedExpr, outcome: bool) -> Present {
    let field = |operand: &IdedExpr, name: &str| {
        path_of(operand).map(|path| [path, vec![name.to_owned()]].concat())
    };
    let call = match &condition.expr {
        Expr::Select(select) if select.test && outcome => {
            return field(&select.operand, &select.field).into_iter().collect();
        }
        Expr::Call(call) => call,
        _ => return Present::new(),
    };
    match (call.func_name.as_str(), &call.args[..], outcome) {
        (operators::LOGICAL_NOT, [inner], _) => proved_by(inner, !outcome),
        (operators::LOGICAL_AND, [a, b], true) | (operators::LOGICAL_OR, [a, b], false) => {
            &proved_by(a, outcome) | &proved_by(b, outcome)
        }
        (operators::LOGICAL_AND | operators::LOGICAL_OR, [a, b], _) => {
            &proved_by(a, outcome) & &proved_by(b, outcome)
        }
        (operators::IN, [key, map], true) => {
            text_of(key).and_then(|k| field(map, k)).into_iter().collect()
        }
        (operators::EQUALS | operators::NOT_EQUALS, [a, b], _) => {
            let are_equal = outcome == (call.func_name == operators::EQUALS);
            let compared = |value: &IdedExpr, literal: &IdedExpr| match &literal.expr {
                Expr::Literal(LiteralValue::Null) if !are_equal => {
                    path_of(value).into_iter().collect()
                }
                Expr::Literal(LiteralValue::Boolean(truth)) => {
                    proved_by(value, *truth.inner() == are_equal)
                }
                _ => Present::new(),
            };
            &compared(a, b) | &compared(b, a)
        }
        _ => Present::new(),
    }
}

/// Matches an access to a fixed field, written `a.b` or `a["b"]`.
pub(super) fn field_access(node: &IdedExpr) -> Option<(&IdedExpr, &str)> {
    match &node.expr {
        Expr::Select(select) if !select.test => Some((&select.operand, &select.field)),
        Expr::Call(call) if call.func_name == operators::INDEX => {
            Some((call.args.first()?, text_of(call.args.get(1)?)?))
        }
        _ => None,
    }
}

pub(super) fn path_of(node: &IdedExpr) -> Option<Vec<String>> {
    if let Expr::Ident(name) = &node.expr {
        return Some(vec![name.clone()]);
    }
    let (operand, field) = field_access(node)?;
    Some([path_of(operand)?, vec![field.to_owned()]].concat())
}

pub(super) fn text_of(node: &IdedExpr) -> Option<&str> {
    match &node.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}
