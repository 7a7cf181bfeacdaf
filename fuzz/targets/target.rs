//! A compound target, read and matched.

#![no_main]

use saltern_states::{Subject, Target};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(target) = text.parse::<Target>() else { return };
    let grains = json!({"os": "Debian", "ipv4": ["192.0.2.7"], "num_cpus": 4});
    let pillar = json!({"saltern": {"roles": ["etcd"]}, "users": [{"name": "é"}]});
    let subject = Subject { id: "w1", grains: &grains, pillar: &pillar };
    let matches = target.matches(&subject);
    if !target.needs_pillar() {
        assert_eq!(matches, target.matches(&Subject { pillar: &json!({}), ..subject }));
    }
});
