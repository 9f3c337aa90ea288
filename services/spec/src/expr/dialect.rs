//! Belay's departures from standard CEL, which are made by rewriting the syntax tree.
//!
//! - Arithmetic mixes ints and doubles, because JSON does not tell 85 from 85.0; see [`numbers`].
//! - There are functions for money and for dates; see [`times`].
//! - Macros visit a map's keys in order, so that deciding again gives the same result.
//! - `errors.X` is null and `stale.X` is false when there is nothing to tell.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};

use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, SelectExpr, operators};
use cel::common::types::{DYN_TYPE, Kind};
use cel::common::value::CowVal;
use cel::extractors::Arguments;
use cel::{Context, Env, ExecutionError, IdedExpr, Value, extensions};

use super::syntax::{NO_CLASH, call, node};
use super::values::Bound;
use super::{cost, numbers, times};

/// The deepest expression allowed. Evaluation recurses once per level, on threads with 2 MB of
/// stack.
const MAX_NESTING: u16 = 48;
/// The functions that the math extension defines only for doubles.
const ROUNDING: [&str; 4] = ["ceil", "floor", "round", "trunc"];
const SORTED: &str = "@sorted";
const SORT: &str = "@sort";
const IN_UTC: &str = "@utc";

type Operator = fn(Value, Value) -> Result<Value, ExecutionError>;
const ARITHMETIC: [(&str, &str, Operator); 5] = [
    (operators::ADD, "@add", numbers::add),
    (operators::SUBSTRACT, "@subtract", numbers::subtract),
    (operators::MULTIPLY, "@multiply", numbers::multiply),
    (operators::DIVIDE, "@divide", numbers::divide),
    (operators::MODULO, "@remainder", numbers::remainder),
];
/// Belay's own functions, and those of CEL that it replaces. Each may also be written as a method.
const FUNCTIONS: [&str; 6] = ["date", "div", "duration", "round", "sum", "timestamp"];
const PARTS_OF_A_TIME: [&str; 8] = [
    "getDate",
    "getDayOfMonth",
    "getDayOfWeek",
    "getDayOfYear",
    "getFullYear",
    "getHours",
    "getMinutes",
    "getMonth",
];

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    for extension in [extensions::strings, extensions::lists, extensions::math] {
        env.add_extension(extension).expect("the bundled extensions do not clash");
    }
    env.add_overload(SORTED, SORTED, vec![DYN_TYPE], sorted_keys).expect(NO_CLASH);
    cost::add_overloads(&mut env);
    Arc::new(env)
});

thread_local! {
    static ROOT: Context<'static, 'static> = {
        let mut context = Context::with_env(ENV.clone());
        for (_, name, operator) in ARITHMETIC {
            context.add_function(name, operator).expect(NO_CLASH);
        }
        let added = [
            context.add_function("@date", times::date),
            context.add_function("@div", numbers::divide_whole),
            context.add_function("@duration", times::duration),
            context.add_function("@round", numbers::round),
            context.add_function("@sum", numbers::sum),
            context.add_function("@timestamp", times::timestamp),
            context.add_function(IN_UTC, times::in_utc),
            context.add_function(SORT, numbers::sort),
            context.add_function(cost::METHOD, costly_method),
        ];
        assert!(added.iter().all(Result::is_ok), "{NO_CLASH}");
        cost::add_functions(&mut context);
        context
    };
}

fn sorted_keys<'b, 'v>(mut range: Vec<CowVal<'b, 'v>>) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let range = range.swap_remove(0);
    if range.get_type().kind() != Kind::Map {
        return Ok(range);
    }
    let Value::Map(map) = Value::try_from(range.as_ref())? else { return Ok(range) };
    let mut keys: Vec<_> = map.map.keys().collect();
    keys.sort();
    let keys = Value::List(Arc::new(keys.into_iter().map(Value::from).collect()));
    Ok(CowVal::Owned(Bound::try_from(keys)?))
}

pub(super) fn parse(source: &str) -> Result<IdedExpr, String> {
    // The generated parser recurses deeply, so it gets its own stack whatever the caller's thread.
    let parsed = std::thread::scope(|threads| {
        let parser = std::thread::Builder::new().stack_size(64 << 20).spawn_scoped(threads, || {
            let parsed = ENV.parser().max_recursion_depth(MAX_NESTING).parse(source);
            parsed.map_err(|failure| failure.errors.first().map(|error| error.msg.clone()))
        });
        parser.ok()?.join().ok()
    });
    let unexplained = || "it cannot be parsed".to_owned();
    parsed.ok_or_else(unexplained)?.map_err(|cause| match cause {
        Some(cause) => cause.split(" expecting {").next().unwrap_or(&cause).to_owned(),
        None => unexplained(),
    })
}

pub(super) fn resolve<'a>(
    program: &IdedExpr,
    variables: impl IntoIterator<Item = (&'a str, Bound)>,
) -> Result<Value, ExecutionError> {
    ROOT.with(|root| {
        let mut context = root.new_inner_scope();
        for (name, value) in variables {
            context.add_variable_as_val(name, value);
        }
        context.resolve(program)
    })
}

/// Charges for a costly method and then calls it. The arguments start with its name and its target.
fn costly_method(Arguments(all): Arguments) -> Result<Value, ExecutionError> {
    let [Value::String(name), operands @ ..] = &all[..] else { return Ok(Value::Null) };
    let bound = operands.iter().cloned().map(Bound::try_from).collect::<Result<Vec<_>, _>>()?;
    cost::charge_for_method(name, operands, &bound);
    let names: Vec<_> = (0..operands.len()).map(|index| format!("operand{index}")).collect();
    let mut args = names.iter().map(|name| node(Expr::Ident(name.clone())));
    let target = args.next().map(Box::new);
    let method = CallExpr { func_name: name.to_string(), target, args: args.collect() };
    resolve(&node(Expr::Call(method)), names.iter().map(String::as_str).zip(bound))
}

/// Whether a function exists. The interpreter keeps no list, so this calls it and inspects the
/// error.
pub fn knows_function(name: &str) -> bool {
    if FUNCTIONS.contains(&name) {
        return true;
    }
    let null = || node(Expr::Literal(LiteralValue::Null));
    [None, Some(Box::new(null()))].into_iter().any(|target| {
        let probe = node(Expr::Call(CallExpr { func_name: name.into(), target, args: vec![] }));
        let outcome = catch_unwind(AssertUnwindSafe(|| ROOT.with(|root| root.resolve(&probe))));
        !matches!(outcome, Ok(Err(ExecutionError::UndeclaredReference(_))))
    })
}

pub(super) fn rewrite(mut tree: IdedExpr) -> IdedExpr {
    visit(&mut tree);
    tree
}

fn visit(tree: &mut IdedExpr) {
    match &mut tree.expr {
        Expr::Call(call) => {
            call.target.as_deref_mut().into_iter().chain(&mut call.args).for_each(visit);
            redirect(call);
        }
        Expr::Comprehension(fold) => {
            [&mut fold.iter_range, &mut fold.accu_init, &mut fold.loop_step, &mut fold.result]
                .into_iter()
                .for_each(visit);
            if fold.iter_var2.is_none() {
                fold.iter_range = call(SORTED, vec![std::mem::take(&mut fold.iter_range)]);
            }
        }
        Expr::Select(select) => {
            let presence = node(Expr::Select(SelectExpr { test: true, ..select.clone() }));
            match &select.operand.expr {
                Expr::Ident(name) if name == "stale" => *tree = presence,
                Expr::Ident(name) if name == "errors" && !select.test => {
                    let null = node(Expr::Literal(LiteralValue::Null));
                    *tree = call(operators::CONDITIONAL, vec![presence, tree.clone(), null]);
                }
                _ => visit(&mut select.operand),
            }
        }
        Expr::List(list) => list.elements.iter_mut().for_each(visit),
        Expr::Map(map) => {
            for entry in &mut map.entries {
                if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                    visit(&mut entry.key);
                    visit(&mut entry.value);
                }
            }
        }
        _ => {}
    }
}

/// Points a call at Belay's own function, where there is one.
fn redirect(invoked: &mut CallExpr) {
    let name = invoked.func_name.as_str();
    let is_of_math = invoked
        .target
        .as_ref()
        .is_some_and(|it| matches!(&it.expr, Expr::Ident(it) if it == "math"));
    // Macros build lists with `+`, which is left to the interpreter since that does it without
    // copying.
    let builds_list = invoked.args.iter().any(|arg| matches!(arg.expr, Expr::List(_)));
    let own = match ARITHMETIC.iter().find(|(operator, ..)| *operator == name) {
        Some((_, own, _)) if !builds_list => (*own).to_owned(),
        _ if is_of_math && ROUNDING.contains(&name) && invoked.args.len() == 1 => {
            invoked.args = vec![call("double", std::mem::take(&mut invoked.args))];
            return;
        }
        _ if PARTS_OF_A_TIME.contains(&name) => {
            invoked.target = invoked.target.take().map(|time| call(IN_UTC, vec![*time]).into());
            return;
        }
        _ if FUNCTIONS.contains(&name) => format!("@{name}"),
        // `sortBy` is a macro that ends in a call with the keys.
        _ if name == "@sortByAssociatedKeys" => SORT.to_owned(),
        _ if name == "sort" && invoked.target.is_some() => SORT.to_owned(),
        _ => return,
    };
    let target = invoked.target.take().filter(|_| !is_of_math);
    invoked.args.splice(..0, target.map(|target| *target));
    if own == "@round" && invoked.args.len() == 1 {
        invoked.args.push(node(Expr::Literal(LiteralValue::Int(0.into()))));
    }
    invoked.func_name = own;
}
