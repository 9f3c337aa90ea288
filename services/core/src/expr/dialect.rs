//! Where Belay's CEL departs from the standard, done by rewriting the syntax tree.
//!
//! - Arithmetic mixes ints and doubles, because JSON does not tell 85 from 85.0.
//! - Macros visit a map's keys in order, so that deciding again gives the same result.
//! - `errors.X` is null and `stale.X` is false when there is nothing to tell.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};

use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, SelectExpr, operators};
use cel::{Context, Env, ExecutionError, IdedExpr, Value, extensions};

use super::cost;

/// Evaluation recurses once for each level, on threads with 2 MB of stack.
const MAX_NESTING: u16 = 48;
/// The math extension has these for doubles alone.
const ROUNDING: [&str; 4] = ["ceil", "floor", "round", "trunc"];
const SORTED: &str = "@sorted";

type Operator = fn(Value, Value) -> Result<Value, ExecutionError>;
const ARITHMETIC: [(&str, &str, Operator); 4] = [
    (operators::ADD, "@add", |a, b| a + b),
    (operators::SUBSTRACT, "@subtract", |a, b| a - b),
    (operators::MULTIPLY, "@multiply", |a, b| a * b),
    (operators::DIVIDE, "@divide", |a, b| a / b),
];

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    for extension in [extensions::strings, extensions::lists, extensions::math] {
        env.add_extension(extension).expect("the bundled extensions do not clash");
    }
    Arc::new(env)
});

thread_local! {
    static ROOT: Context<'static, 'static> = {
        let mut context = Context::with_env(ENV.clone());
        for (_, name, operator) in ARITHMETIC {
            let mixed = move |a: Value, b: Value| match (a, b) {
                (Value::Int(a), b @ Value::Float(_)) => operator(Value::Float(a as f64), b),
                (a @ Value::Float(_), Value::Int(b)) => operator(a, Value::Float(b as f64)),
                (a, b) => operator(a, b),
            };
            context.add_function(name, mixed).expect("no CEL name starts with @");
        }
        context.add_function(SORTED, sorted_keys).expect("no CEL name starts with @");
        cost::add_functions(&mut context);
        context
    };
}

fn sorted_keys(range: Value) -> Result<Value, ExecutionError> {
    let Value::Map(map) = range else { return Ok(range) };
    let mut keys: Vec<_> = map.map.keys().collect();
    keys.sort();
    Ok(Value::List(Arc::new(keys.into_iter().map(Value::from).collect())))
}

pub(super) fn parse(source: &str) -> Result<IdedExpr, String> {
    // The generated parser is deeply recursive, and this must hold on any caller's thread.
    let parsed = std::thread::scope(|threads| {
        let parser = std::thread::Builder::new().stack_size(64 << 20).spawn_scoped(threads, || {
            let parsed = ENV.parser().max_recursion_depth(MAX_NESTING).parse(source);
            parsed.map_err(|faults| faults.errors.first().map(|fault| fault.msg.clone()))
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
    variables: impl IntoIterator<Item = (&'a str, Value)>,
) -> Result<Value, ExecutionError> {
    ROOT.with(|root| {
        let mut context = root.new_inner_scope();
        for (name, value) in variables {
            context.add_variable_from_value(name, value);
        }
        context.resolve(program)
    })
}

/// The interpreter keeps no list of its functions, so this calls one and reads the complaint.
pub(crate) fn knows_function(name: &str) -> bool {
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
            if ROUNDING.contains(&call.func_name.as_str()) {
                call.args =
                    call.args.drain(..).map(|number| self::call("double", vec![number])).collect();
            }
            // Macros build lists with `+`, which the interpreter does without copying.
            let builds_list = call.args.iter().any(|arg| matches!(arg.expr, Expr::List(_)));
            let mixed = ARITHMETIC.iter().find(|(operator, ..)| *operator == call.func_name);
            if let (Some((_, name, _)), false) = (mixed, builds_list) {
                call.func_name = (*name).to_owned();
            }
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

pub(super) fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

pub(super) fn call(function: &str, args: Vec<IdedExpr>) -> IdedExpr {
    node(Expr::Call(CallExpr { func_name: function.to_owned(), target: None, args }))
}
