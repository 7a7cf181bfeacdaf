//! A master works with agents one release older. The file beside this holds a release's messages, and
//! is never edited once that release is out: each must still be read, and written with all that it had.

use saltern_wire::{
    job::Event,
    protocol::{
        Admission, CommandOutput, EtcdMembership, Order, Outdated, PeerUpdate, Reply, Request, Running,
    },
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

fn rewritten<T: Serialize + DeserializeOwned>(text: &str) -> Value {
    let message: T = serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {text}"));
    serde_json::to_value(message).unwrap()
}

/// Whether `new` is `old`, apart from added fields.
fn extends(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(key, old)| new.get(key).is_some_and(|new| extends(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| extends(new, old))
        }
        _ => new == old,
    }
}

#[test]
fn the_messages_of_release_0_1_keep_their_form() {
    for line in include_str!("release-0.1.txt").lines() {
        let (kind, text) = line.split_once(' ').unwrap();
        let now = match kind {
            "Request" => rewritten::<Request>(text),
            "Order" => rewritten::<Order>(text),
            "Admission" => rewritten::<Reply<Admission>>(text),
            "PeerUpdate" => rewritten::<Reply<PeerUpdate>>(text),
            "Running" => rewritten::<Reply<Running>>(text),
            "CommandOutput" => rewritten::<Reply<CommandOutput>>(text),
            "Outdated" => rewritten::<Reply<Outdated>>(text),
            "Standing" => rewritten::<Reply<EtcdMembership>>(text),
            "Event" => rewritten::<Reply<Event>>(text),
            _ => panic!("no message is called {kind}"),
        };
        assert!(extends(&now, &serde_json::from_str(text).unwrap()), "{text}\nis now\n{now}");
    }
}

#[test]
fn a_later_release_may_add_a_field_and_its_new_orders_are_refused_by_name() {
    let later = br#"{"command": {"command": "uptime", "timeout_seconds": 5, "niceness": 10}}"#;
    assert!(matches!(Order::decode(later), Ok(Order::Command { .. })));
    for order in [r#""hibernate""#, r#"{"hibernate": {"password": "hush"}}"#] {
        let refusal = Order::decode(order.as_bytes()).unwrap_err().message;
        assert!(refusal.contains("`hibernate`") && refusal.contains("upgrade --binary"), "{refusal}");
        assert!(!refusal.contains("hush"));
    }
}
