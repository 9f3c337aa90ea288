//! Where two values differ.

use belay_protocol::json::whole;
use belay_spec::expr::pointer_token;
use serde_json::Value;

use crate::Secrets;

/// Calls `found` with each JSON pointer at which two values differ, and with both sides, until it
/// returns false. A secret that has changed is reported, and is masked on both sides.
pub(crate) fn changes(
    sides: (&Value, &Value),
    secrets: &Secrets,
    found: &mut dyn FnMut(String, Value, Value) -> bool,
) {
    Comparison { path: String::new(), secrets, found }.compare("", Some(sides.0), Some(sides.1));
}

/// A walk through two values, which is at the pointer `path`.
struct Comparison<'a> {
    path: String,
    secrets: &'a Secrets,
    found: &'a mut dyn FnMut(String, Value, Value) -> bool,
}

impl Comparison<'_> {
    /// Returns `None` once `found` has had enough.
    fn compare(&mut self, name: &str, a: Option<&Value>, b: Option<&Value>) -> Option<()> {
        match (a, b) {
            _ if a == b => Some(()),
            (Some(Value::Object(a)), Some(Value::Object(b))) => {
                let mut keys = a.keys().chain(b.keys().filter(|key| !a.contains_key(*key)));
                keys.try_for_each(|key| {
                    let token = pointer_token(&self.secrets.mask_text(key));
                    self.inside(&token, key, a.get(key), b.get(key))
                })
            }
            (Some(Value::Array(a)), Some(Value::Array(b))) => {
                // The common tail is left out, so that one inserted item is one change.
                let shared = a.iter().rev().zip(b.iter().rev()).take_while(|(a, b)| a == b).count();
                let a = &a[..a.len() - shared];
                let b = &b[..b.len() - shared];
                (0..a.len().max(b.len()))
                    .try_for_each(|at| self.inside(&at.to_string(), name, a.get(at), b.get(at)))
            }
            (Some(Value::Number(a)), Some(Value::Number(b)))
                if whole(a).is_some() && whole(a) == whole(b) =>
            {
                Some(())
            }
            _ => {
                let [a, b] = [a, b].map(|side| {
                    let mut side = side.cloned().unwrap_or_default();
                    self.secrets.mask_value(name, &mut side);
                    side
                });
                (self.found)(self.path.clone(), a, b).then_some(())
            }
        }
    }

    fn inside(
        &mut self,
        token: &str,
        name: &str,
        a: Option<&Value>,
        b: Option<&Value>,
    ) -> Option<()> {
        let length = self.path.len();
        self.path.extend(["/", token]);
        let goes_on = self.compare(name, a, b);
        self.path.truncate(length);
        goes_on
    }
}
