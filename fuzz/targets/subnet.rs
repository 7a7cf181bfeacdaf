//! A parent range, then subnets of it in any notation, with spaces between.

#![no_main]

use saltern_pillar::subnet::{self, Notation, Pool};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut words = text.split(' ');
    let Some(Ok(parent)) = words.next().map(subnet::cidr) else { return };
    let mut taken = Vec::new();
    for notation in words.filter_map(|word| word.parse().ok()) {
        let made = match notation {
            Notation::Cidr(range) => Some(range.trunc()).filter(|range| parent.contains(range)),
            Notation::Numbered { len, index } => subnet::carve(parent, len, index).ok(),
            Notation::Open(len) => Pool::new(parent, taken.clone())
                .take_lowest(len)
                .inspect(|free| assert!(!taken.iter().any(|held| subnet::overlap(*held, *free)))),
        };
        assert!(made.is_none_or(|range| parent.contains(&range) && range == range.trunc()));
        taken.extend(made);
    }
});
