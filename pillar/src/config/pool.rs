//! `networks.loadBalancers`: the addresses that Services may be given.

use saltern_model::AddressRange;

use super::{Fault, Networks, field::Field, syntax};
use crate::subnet::{self, Notation, family, of_family};

pub fn read(field: &Field, networks: &Networks) -> Vec<AddressRange> {
    let mut ranges: Vec<(String, Field)> = Vec::new();
    // A range may be typed with spaces round its dash.
    for (word, field) in field.words() {
        let word = word.replace('–', "-");
        match ranges.last_mut() {
            Some((text, _)) if text.ends_with('-') || word.starts_with('-') => text.push_str(&word),
            _ => ranges.push((word, field)),
        }
    }
    let read = |(text, field): &(String, Field)| {
        field.accept(text, range(text, networks).and_then(|range| usable(range, networks)))
    };
    ranges.iter().filter_map(read).collect()
}

fn range(text: &str, networks: &Networks) -> Result<AddressRange, Fault> {
    if !text.contains('/') {
        return text.parse().map_err(|error| Fault::from_invalid("is not a range of addresses", error));
    }
    let notation: Notation = text.parse()?;
    let net = match (notation, of_family(&networks.prefix, notation.family())) {
        (Notation::Cidr(net), _) if net == net.trunc() => Ok(net),
        (Notation::Cidr(_), _) => {
            Err(Fault::new("has host bits set", "write FIRST-LAST, or one address without a length"))
        }
        (Notation::Numbered { len, index }, Some(parent)) => subnet::carve(parent, len, index),
        (Notation::Numbered { .. }, None) => Err(Fault::new(
            format!("has no {} networks.prefix to be carved from", notation.family()),
            "add the site's block as networks.prefix, or write the range in full",
        )),
        (Notation::Open(_), _) => {
            Err(Fault::new("has no subnet number", "write /LEN#N, with no space before the #"))
        }
    };
    net.map(AddressRange::from)
}

fn usable(range: AddressRange, networks: &Networks) -> Result<AddressRange, Fault> {
    const REMEDY: &str = "use addresses on the nodes' network that no machine has";
    if let Some(kind) = syntax::reserved(range) {
        return Err(Fault::new(format!("covers {kind} addresses"), REMEDY));
    }
    for (key, ranges) in [("pods", &networks.pods), ("services", &networks.services)] {
        if let Some(other) = ranges.iter().find(|other| range.overlaps(**other)) {
            return Err(Fault::new(format!("overlaps networks.{key}, {other}"), REMEDY));
        }
    }
    if !networks.services.is_empty() && networks.services.iter().all(|it| family(*it) != range.family()) {
        return Err(Fault::new(format!("is {}, and no Service is", range.family()), "remove it"));
    }
    Ok(range)
}
