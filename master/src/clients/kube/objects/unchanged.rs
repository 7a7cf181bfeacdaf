//! Applying an object again changes nothing while the API still has exactly what the last apply gave.

use std::{collections::BTreeMap, sync::Mutex};

use saltern_model::Digest;
use serde_json::Value;

use crate::{lock, store};

static APPLIED: Mutex<BTreeMap<String, Digest>> = Mutex::new(BTreeMap::new());

fn digest(wanted: &Value, live: &Value) -> Digest {
    Digest::of(store::encode(&(wanted, live)))
}

pub fn note(id: &str, wanted: &Value, live: &Value) {
    lock(&APPLIED).insert(id.into(), digest(wanted, live));
}

pub fn holds(id: &str, wanted: &Value, live: &Value) -> bool {
    lock(&APPLIED).get(id).is_some_and(|known| *known == digest(wanted, live))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_change_on_either_side_calls_for_an_apply() {
        let (id, wanted, live) = ("a test's own", json!({"a": 1}), json!({"a": 1, "b": 2}));
        assert!(!holds(id, &wanted, &live));
        note(id, &wanted, &live);
        assert!(holds(id, &wanted, &live));
        assert!(!holds(id, &json!({"a": 3}), &live));
        assert!(!holds(id, &wanted, &json!({"a": 1, "b": 3})));
    }
}
