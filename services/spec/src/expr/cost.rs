//! Bounds the work of one expression, which would otherwise hold up every run of its partition.
//!
//! The interpreter has no meter, so the syntax tree is rewritten to charge for each value that it
//! reads, for each iteration of a loop, and in advance for the few functions that can make a large
//! result from a small input. The count depends only on the data, so deciding again gives the same
//! result.

use std::cell::Cell;
use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use cel::common::ast::{EntryExpr, Expr, LiteralValue, operators};
use cel::common::types::{CelBytes, CelInt, CelList, CelMap, CelString, DYN_TYPE, INT_TYPE};
use cel::common::value::{CowVal, Val};
use cel::{Context, Env, ExecutionError, IdedExpr, Value};

use super::VARIABLES;
use super::syntax::{NO_CLASH, call, node};
use super::values::{Bound, to_json};

/// The most work that one expression may do. A unit is one value, or `BYTES_PER_UNIT` bytes of
/// text.
const MAX_UNITS: u64 = 5_000_000;
const BYTES_PER_UNIT: u64 = 16;

const READ: &str = "@read";
const ITERATIONS: &str = "@turns";
const SIZE: &str = "@size";
pub(super) const METHOD: &str = "@method";
const COSTLY_METHODS: [&str; 7] =
    ["distinct", "indexOf", "join", "lastIndexOf", "matches", "replace", "split"];
/// The functions that are charged by the size of their result.
const GROWING_FUNCTIONS: [&str; 5] = ["format", "lists.range", "quote", "range", "strings.quote"];
/// The cost of compiling a regular expression, which is charged again for each counted repetition.
const PATTERN_UNITS: u64 = 100;
/// The rate for work that only compares or counts bytes.
const SCANNED_BYTES_PER_UNIT: u64 = 1024;

thread_local! {
    static SPENT: Cell<u64> = const { Cell::new(0) };
}

/// Ends an evaluation by unwinding. An error would not end it, since `||` and `all` swallow errors.
struct TooCostly;

pub(super) fn bounded<T>(evaluate: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    SPENT.set(0);
    catch_unwind(AssertUnwindSafe(evaluate)).unwrap_or_else(|cause| match cause.is::<TooCostly>() {
        true => {
            Err(format!("it works through more than {MAX_UNITS} values; move that into an agent"))
        }
        // A bug in the interpreter must fail one run, not the process.
        false => Err("the CEL interpreter could not evaluate it".to_owned()),
    })
}

type Passed<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

/// Registers the charges as overloads, which borrow their arguments and so do not copy a value.
pub(super) fn add_overloads(env: &mut Env) {
    env.add_overload(READ, READ, vec![DYN_TYPE], charge_for_reading).expect(NO_CLASH);
    env.add_overload(ITERATIONS, ITERATIONS, vec![DYN_TYPE, INT_TYPE], charge_for_iterations)
        .expect(NO_CLASH);
}

pub(super) fn add_functions(context: &mut Context) {
    let size = |size: i64| {
        charge_units(size as u64 / SCANNED_BYTES_PER_UNIT);
        size
    };
    context.add_function(SIZE, size).expect(NO_CLASH);
}

fn charge_for_reading<'b, 'v>(mut arguments: Vec<CowVal<'b, 'v>>) -> Passed<'b, 'v> {
    charge_units(weight(arguments[0].as_ref()));
    Ok(arguments.swap_remove(0))
}

/// Charges for a loop. The arguments are its range, and the units that each iteration costs.
fn charge_for_iterations<'b, 'v>(mut arguments: Vec<CowVal<'b, 'v>>) -> Passed<'b, 'v> {
    let iterations = arguments[0].as_sizer().map_or(0, |range| *range.size().inner());
    let units_each = arguments[1].downcast_ref::<CelInt>().map_or(0, |units| *units.inner());
    charge_units(iterations.saturating_mul(units_each) as u64);
    Ok(arguments.swap_remove(0))
}

pub(super) fn charge_units(units: u64) {
    SPENT.set(SPENT.get().saturating_add(units));
    if SPENT.get() > MAX_UNITS {
        resume_unwind(Box::new(TooCostly));
    }
}

fn length(value: &Value) -> u64 {
    let length = match value {
        Value::List(items) => items.len(),
        Value::Map(map) => map.map.len(),
        Value::String(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        _ => 0,
    };
    length as u64
}

fn weight(value: &dyn Val) -> u64 {
    let inside = if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().map(|item| weight(item.as_ref())).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.inner().iter().map(|(key, field)| weight(key.inner()) + weight(field.as_ref())).sum()
    } else {
        let text = value.downcast_ref::<CelString>().map(|text| text.inner().len());
        let bytes = value.downcast_ref::<CelBytes>().map(|bytes| bytes.inner().len());
        text.or(bytes).unwrap_or(0) as u64 / BYTES_PER_UNIT
    };
    1 + inside
}

/// Charges in advance for a costly method. `operands` are its target and its arguments, and `bound`
/// holds the same values in the interpreter's form.
pub(super) fn charge_for_method(name: &str, operands: &[Value], bound: &[Bound]) {
    charge_units(match (name, operands) {
        // Each item is compared with each one kept, and comparing is far cheaper than reading.
        ("distinct", [Value::List(items)]) => {
            let texts = items.iter().map(|item| to_json(item).map(|json| json.text().to_owned()));
            let kept =
                texts.collect::<Result<HashSet<_>, _>>().map_or(items.len(), |kept| kept.len());
            weight(bound[0].as_ref()).saturating_mul(kept as u64) / 16
        }
        ("join", [list, separator]) => length(list) * length(separator) / BYTES_PER_UNIT,
        ("indexOf" | "lastIndexOf", [text, sought, ..]) => {
            length(text) * length(sought) / SCANNED_BYTES_PER_UNIT
        }
        ("matches", [_, Value::String(pattern)]) => {
            let states = repetitions(pattern) + pattern.len() as u64 / BYTES_PER_UNIT + 1;
            (PATTERN_UNITS + weight(bound[0].as_ref())).saturating_mul(states)
        }
        ("replace", [Value::String(text), Value::String(old), new, ..]) => {
            text.matches(old.as_str()).count() as u64 * length(new) / BYTES_PER_UNIT
        }
        ("split", [Value::String(text), Value::String(at), ..]) => {
            text.matches(at.as_str()).count() as u64
        }
        _ => 0,
    });
}

/// Adds up the repetition counts in a pattern's braces.
fn repetitions(pattern: &str) -> u64 {
    let counts = pattern.split('{').skip(1).filter_map(|rest| rest.split_once('}'));
    counts
        .filter_map(|(count, _)| {
            count.trim_end_matches(',').rsplit(',').next()?.parse::<u32>().ok()
        })
        .map(u64::from)
        .sum()
}

pub(super) fn meter(mut tree: IdedExpr) -> IdedExpr {
    visit(&mut tree, &mut VARIABLES.map(str::to_owned).into(), true);
    tree
}

/// Inserts the charges, and returns what the tree costs regardless of the data. A value is charged
/// as read only if it `is_used` whole, since taking a field, an item or its size does not touch the
/// rest.
fn visit(tree: &mut IdedExpr, variables: &mut Vec<String>, is_used: bool) -> u64 {
    let mut units = 1;
    let mut is_read = false;
    let mut charge = None;
    match &mut tree.expr {
        Expr::Ident(name) => is_read = variables.contains(name),
        Expr::Literal(LiteralValue::String(text)) => units += text.len() as u64 / BYTES_PER_UNIT,
        Expr::Literal(LiteralValue::Bytes(bytes)) => units += bytes.len() as u64 / BYTES_PER_UNIT,
        Expr::Select(select) => {
            units += visit(&mut select.operand, variables, false);
            is_read = !select.test;
        }
        Expr::Call(invoked) => {
            let name = invoked.func_name.as_str();
            let takes_a_part = [operators::INDEX, "size"].contains(&name);
            is_read = name == operators::INDEX;
            charge = GROWING_FUNCTIONS
                .contains(&name)
                .then_some(READ)
                .or((name == "size").then_some(SIZE));
            let operands = invoked.target.as_deref_mut().into_iter().chain(&mut invoked.args);
            for (index, operand) in operands.enumerate() {
                let is_path = matches!(operand.expr, Expr::Ident(_) | Expr::Select(_));
                units += visit(operand, variables, !(takes_a_part && is_path && index == 0));
            }
            if COSTLY_METHODS.contains(&name) {
                let name = node(Expr::Literal(LiteralValue::String(name.to_owned().into())));
                let operands = invoked.target.take().map(|target| *target).into_iter();
                *tree = call(
                    METHOD,
                    [name].into_iter().chain(operands).chain(invoked.args.drain(..)).collect(),
                );
            }
        }
        Expr::Comprehension(fold) => {
            units += visit(&mut fold.iter_range, variables, true);
            units += visit(&mut fold.accu_init, variables, true);
            let outer = variables.len();
            variables.extend([&fold.iter_var].into_iter().chain(&fold.iter_var2).cloned());
            let each = visit(&mut fold.loop_step, variables, true) as i64;
            variables.truncate(outer);
            units += visit(&mut fold.result, variables, true);
            let each = node(Expr::Literal(LiteralValue::Int(each.into())));
            fold.iter_range = call(ITERATIONS, vec![std::mem::take(&mut fold.iter_range), each]);
        }
        Expr::List(list) => {
            units += list.elements.iter_mut().map(|item| visit(item, variables, true)).sum::<u64>();
        }
        Expr::Map(map) => {
            for entry in &mut map.entries {
                if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                    units += visit(&mut entry.key, variables, true);
                    units += visit(&mut entry.value, variables, true);
                }
            }
        }
        _ => {}
    }
    if let Some(charge) = charge.or((is_read && is_used).then_some(READ)) {
        *tree = call(charge, vec![std::mem::take(tree)]);
    }
    units
}
