//! Scores the outputs under `join: best` by their contracts' arbitration rules.

use belay_spec::{ArbitrationRule, Prefer, RuleType};
use serde_json::Value;

/// Scores are rounded to this, so that float noise cannot break a tie.
const PRECISION: f64 = 1e9;

/// One branch's output, with the rules that score it.
pub(super) struct Candidate<'a> {
    pub rules: &'a [ArbitrationRule],
    pub output: &'a Value,
}

/// Returns each candidate's weighted mean, from 0 to 1.
pub(super) fn scores(candidates: &[Candidate]) -> Vec<f64> {
    let score = |candidate: &Candidate| {
        let weights: f64 = candidate.rules.iter().map(|rule| rule.weight).sum();
        let merit =
            |rule: &ArbitrationRule| merit(rule, candidate.output, candidates).unwrap_or(0.0);
        let sum: f64 = candidate.rules.iter().map(|rule| rule.weight * merit(rule)).sum();
        if weights > 0.0 { (sum / weights * PRECISION).round() / PRECISION } else { 0.0 }
    };
    candidates.iter().map(score).collect()
}

/// Returns the index of the highest score. A tie goes to the first.
pub(super) fn best(scores: &[f64]) -> Option<usize> {
    (0..scores.len()).reduce(|best, next| if scores[next] > scores[best] { next } else { best })
}

/// Scores one field from 0 to 1. Returns `None` if it is missing or the rule does not know its
/// value.
fn merit(rule: &ArbitrationRule, output: &Value, field: &[Candidate]) -> Option<f64> {
    let value = output.get(&rule.name)?;
    let scaled = if rule.kind == RuleType::String {
        *rule.mapping.get(value.as_str()?)?
    } else {
        let others = || field.iter().filter_map(|other| other.output.get(&rule.name)?.as_f64());
        let low = rule.min.or_else(|| others().reduce(f64::min))?;
        let high = rule.max.or_else(|| others().reduce(f64::max))?;
        let value = value.as_f64()?;
        match (rule.min, rule.max) {
            // The numbers are halved so that the range of two huge ones does not overflow.
            _ if low < high => {
                ((value / 2.0 - low / 2.0) / (high / 2.0 - low / 2.0)).clamp(0.0, 1.0)
            }
            (None, None) => return Some(1.0),
            // Every candidate is past the one bound that is given.
            (_, max) => f64::from(max.is_some()),
        }
    };
    Some(if rule.prefer == Some(Prefer::Lower) { 1.0 - scaled } else { scaled })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_rule_scales_as_its_contract_says() {
        for (rule, outputs, expected) in [
            (
                json!({"type": "float", "min": 0, "max": 10}),
                json!([5, 20, -1]),
                vec![0.5, 1.0, 0.0],
            ),
            (
                json!({"type": "float", "max": 10, "prefer": "lower"}),
                json!([50, 20]),
                vec![0.0, 0.0],
            ),
            (json!({"type": "integer"}), json!([10, 30, 15]), vec![0.0, 1.0, 0.25]),
            (json!({"type": "integer", "prefer": "lower"}), json!([10, 30]), vec![1.0, 0.0]),
            (json!({"type": "integer", "prefer": "lower"}), json!([7, 7]), vec![1.0, 1.0]),
            (json!({"type": "float", "prefer": "lower"}), json!([7, null]), vec![1.0, 0.0]),
            (json!({"type": "string", "mapping": {"a": 0.7}}), json!(["a", "b"]), vec![0.7, 0.0]),
        ] {
            let mut written = rule.clone();
            written["name"] = "x".into();
            let rules = [serde_json::from_value(written).unwrap()];
            let outputs: Vec<_> =
                outputs.as_array().unwrap().iter().map(|x| json!({"x": x})).collect();
            let field: Vec<_> =
                outputs.iter().map(|output| Candidate { rules: &rules, output }).collect();
            assert_eq!(scores(&field), expected, "{rule}");
        }
    }

    #[test]
    fn a_tie_goes_to_the_first() {
        assert_eq!(best(&[0.2, 0.9, 0.9]), Some(1));
    }
}
