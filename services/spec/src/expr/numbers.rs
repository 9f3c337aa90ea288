//! Arithmetic that suits money, since it is decimal and drops no fraction.

use std::cmp::Ordering;
use std::sync::Arc;

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive, Zero};
use cel::extractors::Arguments;
use cel::{ExecutionError, Value};

use super::cost::charge_units;

/// A double holds any decimal of up to this many digits exactly as it was written.
const EXACT_DIGITS: u64 = 15;
const MAX_PLACES: i64 = 300;
/// What one decimal division counts against the limit on an expression's work.
const DIVISION_UNITS: u64 = 50;

type Outcome = Result<Value, ExecutionError>;

pub(super) fn add(a: Value, b: Value) -> Outcome {
    calculate(a, b, |a, b| a + b, |a, b| a + b)
}

pub(super) fn subtract(a: Value, b: Value) -> Outcome {
    calculate(a, b, |a, b| a - b, |a, b| a - b)
}

pub(super) fn multiply(a: Value, b: Value) -> Outcome {
    calculate(a, b, |a, b| a * b, |a, b| a * b)
}

pub(super) fn divide(a: Value, b: Value) -> Outcome {
    match (integer(&a), integer(&b)) {
        _ if double(&b) == Some(0.0) => Err(ExecutionError::DivisionByZero(a)),
        (Some(a), Some(b)) if a % b == 0 => from_integer(a / b),
        _ => {
            charge_units(DIVISION_UNITS);
            with_fraction(a, b, |a, b| a / b, |a, b| a / b)
        }
    }
}

pub(super) fn remainder(a: Value, b: Value) -> Outcome {
    match (integer(&a), integer(&b)) {
        (Some(_), Some(0)) => Err(ExecutionError::RemainderByZero(a)),
        (Some(a), Some(b)) => from_integer(a % b),
        _ => {
            let (a, b) = operands_of_division("%", &a, &b)?;
            Ok(from_decimal(&(a % b)))
        }
    }
}

/// Implements `div(a, b)`, which is how many whole times `b` goes into `a`.
pub(super) fn divide_whole(a: Value, b: Value) -> Outcome {
    if let (Some(a), Some(b)) = (integer(&a), integer(&b).filter(|b| *b != 0)) {
        return from_integer(a / b);
    }
    let (a, b) = operands_of_division("div", &a, &b)?;
    let quotient = (&a - &a % &b) / b;
    from_integer(quotient.to_i128().unwrap_or(i128::MAX))
}

/// Implements `round(number, places)`. A half rounds away from zero, going by the decimal digits.
pub(super) fn round(number: Value, places: Value) -> Outcome {
    let refusal = |cause| ExecutionError::function_error("round", cause);
    let places = match places {
        Value::Int(places) if (-MAX_PLACES..=MAX_PLACES).contains(&places) => places,
        _ => return Err(refusal("the places must be a whole number, as in round(x, 2)")),
    };
    let exact = decimal(&number).ok_or_else(|| refusal("it needs a number"))?;
    if exact.fractional_digit_count() <= places && places > 0 {
        return Ok(number);
    }
    let rounded = exact.with_scale_round(places, RoundingMode::HalfUp);
    match rounded.to_i128().filter(|_| places <= 0) {
        Some(whole) => from_integer(whole),
        None => Ok(from_decimal(&rounded)),
    }
}

pub(super) fn sum(list: Value) -> Outcome {
    let is_summand = |item: &Value| double(item).is_some() || matches!(item, Value::Duration(_));
    match list {
        Value::List(items) if items.iter().all(is_summand) => {
            let mut items = items.iter().cloned();
            let first = items.next().unwrap_or(Value::Int(0));
            items.try_fold(first, add)
        }
        _ => Err(ExecutionError::function_error("sum", "it needs a list of numbers or durations")),
    }
}

/// Sorts a list, by a list of keys if there is one. CEL's own would refuse to sort 2 with 2.5.
pub(super) fn sort(Arguments(lists): Arguments) -> Outcome {
    let refusal = |cause| ExecutionError::function_error("sort", cause);
    let (Some(Value::List(items)), Some(Value::List(keys))) = (lists.first(), lists.last()) else {
        return Err(refusal("it needs a list"));
    };
    if keys.len() != items.len() || keys.iter().any(|key| key.partial_cmp(&keys[0]).is_none()) {
        return Err(refusal("what is sorted must be all numbers, all texts or all times"));
    }
    let mut keyed: Vec<_> = keys.iter().zip(items.iter()).collect();
    keyed.sort_by(|(a, _), (b, _)| a.partial_cmp(b).unwrap_or(Ordering::Equal));
    Ok(Value::List(Arc::new(keyed.into_iter().map(|(_, item)| item.clone()).collect())))
}

type InDecimal = fn(BigDecimal, BigDecimal) -> BigDecimal;
type InCel = fn(Value, Value) -> Outcome;

fn calculate(a: Value, b: Value, in_decimal: InDecimal, in_cel: InCel) -> Outcome {
    match (&a, &b) {
        (Value::Int(_), Value::UInt(_)) | (Value::UInt(_), Value::Int(_)) => {
            let exact = decimal(&a).zip(decimal(&b)).map(|(a, b)| in_decimal(a, b));
            from_integer(exact.and_then(|it| it.to_i128()).unwrap_or(i128::MAX))
        }
        (Value::Float(_), _) | (_, Value::Float(_)) => with_fraction(a, b, in_decimal, in_cel),
        _ => in_cel(a, b),
    }
}

/// Calculates in decimal if both numbers are short. A longer double, such as a third, is already an
/// approximation, and is best left binary.
fn with_fraction(a: Value, b: Value, in_decimal: InDecimal, in_cel: InCel) -> Outcome {
    let as_written = |value: &Value| {
        decimal(value).filter(|it| it.digits() <= EXACT_DIGITS || integer(value).is_some())
    };
    if let (Some(a), Some(b)) = (as_written(&a), as_written(&b)) {
        return Ok(from_decimal(&in_decimal(a, b)));
    }
    match (double(&a), double(&b)) {
        (Some(a), Some(b)) => in_cel(Value::Float(a), Value::Float(b)),
        _ => in_cel(a, b),
    }
}

fn operands_of_division(
    function: &str,
    a: &Value,
    b: &Value,
) -> Result<(BigDecimal, BigDecimal), ExecutionError> {
    charge_units(DIVISION_UNITS);
    match (decimal(a), decimal(b)) {
        (Some(_), Some(b)) if b.is_zero() => Err(ExecutionError::DivisionByZero(a.clone())),
        (Some(a), Some(b)) => Ok((a, b)),
        _ => Err(ExecutionError::function_error(function, "it needs two numbers")),
    }
}

fn integer(value: &Value) -> Option<i128> {
    match value {
        Value::Int(whole) => Some((*whole).into()),
        Value::UInt(whole) => Some((*whole).into()),
        _ => None,
    }
}

fn double(value: &Value) -> Option<f64> {
    match value {
        Value::Float(real) => Some(*real),
        other => integer(other).map(|whole| whole as f64),
    }
}

/// Converts a number. A double becomes the shortest decimal that parses back to it, which is how it
/// was written.
fn decimal(value: &Value) -> Option<BigDecimal> {
    match value {
        Value::Float(real) => format!("{real:e}").parse().ok(),
        other => integer(other).map(BigDecimal::from),
    }
}

fn from_integer(whole: i128) -> Outcome {
    let fitting = i64::try_from(whole).map(Value::Int).or(u64::try_from(whole).map(Value::UInt));
    fitting.map_err(|_| ExecutionError::function_error("arithmetic", "the result is too large"))
}

/// Converts through text, since only parsing is sure to find the nearest double.
fn from_decimal(exact: &BigDecimal) -> Value {
    let (digits, scale) = exact.as_bigint_and_scale();
    Value::Float(format!("{digits}e{}", -scale).parse().unwrap_or(f64::NAN))
}
