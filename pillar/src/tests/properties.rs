use std::net::{Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;
use crate::subnet::{self, Notation, Pool};

/// A range with at least eight bits to carve from.
fn parent() -> impl Strategy<Value = IpNet> {
    prop_oneof![
        (any::<u32>(), 0..=24u8).prop_map(|(bits, len)| IpNet::new_assert(Ipv4Addr::from(bits).into(), len)),
        (any::<u128>(), 0..=120u8)
            .prop_map(|(bits, len)| IpNet::new_assert(Ipv6Addr::from(bits).into(), len)),
        Just("ffff:ffff:ffff:ffff:ffff:ffff:ffff:ff00/120".parse().unwrap()),
    ]
    .prop_map(|net| net.trunc())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_notation_is_read_as_it_is_written(len in 1..=128u8, index: u128) {
        for text in [format!("/{len}#{index:x}"), format!("/{len}#0{index:X}")] {
            prop_assert_eq!(text.parse(), Ok(Notation::Numbered { len, index }));
        }
    }

    #[test]
    fn subnet_n_is_the_nth_of_its_parent(parent in parent(), extra in 0..=8u8, index in 0..300usize) {
        let len = parent.prefix_len() + extra;
        prop_assert_eq!(subnet::carve(parent, len, index as u128).ok(), parent.subnets(len).unwrap().nth(index));
    }

    #[test]
    fn any_subnet_that_is_carved_lies_in_its_parent(parent in parent(), len: u8, index: u128, shift in 0..128) {
        let subnet = subnet::carve(parent, len, index >> shift);
        prop_assert!(subnet.iter().all(|subnet| parent.contains(subnet) && *subnet == subnet.trunc()));
    }

    #[test]
    fn a_pool_gives_what_a_full_search_finds(
        parent in parent(),
        fixed in vec((1..=6u8, 0..64u128), 0..12),
        wishes in vec(0..=6u8, 1..20),
    ) {
        let carve = |(extra, index)| subnet::carve(parent, parent.prefix_len() + extra, index).ok();
        let mut taken: Vec<_> = fixed.into_iter().filter_map(carve).collect();
        let mut pool = Pool::new(parent, taken.clone());
        for len in wishes.into_iter().map(|extra| parent.prefix_len() + extra) {
            let lowest = parent.subnets(len).unwrap().find(|net| !taken.iter().any(|held| subnet::overlap(*held, *net)));
            prop_assert_eq!(pool.take_lowest(len), lowest);
            taken.extend(lowest);
        }
    }

    /// Each step lists some nodes in some order, and then one node joins or leaves.
    #[test]
    fn assignments_never_move_or_overlap(steps in vec((vec(0..12u8, 0..8), 0..12u8, any::<bool>()), 1..24)) {
        let mut inventory = Inventory::default();
        let links = |n| format!("eth0 192.0.2.{}/24", n + 1);
        for (listed, node, leaves) in steps {
            let mut seen = std::collections::BTreeSet::new();
            let lines = listed.into_iter().filter(|n| seen.insert(*n)).map(|n| format!("  n{n}: {{podCIDRs: /{}}}\n", 23 + n % 3));
            let config = config(&format!("networks: {{controlPlane: 192.0.2.0/24}}\nnodes:\n{}", lines.collect::<String>()));
            if leaves {
                inventory.nodes.remove(&format!("n{node}").parse().unwrap());
            } else {
                join(&config, &mut inventory, &format!("n{node}"), &links(node)).unwrap();
            }
            for (name, entry) in inventory.nodes.clone() {
                prop_assert_eq!(join(&config, &mut inventory, name.as_str(), "eth0 192.0.2.200/24"), Ok(entry));
            }
            let held: Vec<_> = inventory.nodes.values().map(|entry| entry.pod_cidrs[0]).collect();
            prop_assert!(held.iter().all(|a| held.iter().filter(|b| subnet::overlap(*a, **b)).count() == 1));
        }
    }

    #[test]
    fn every_problem_has_a_line_and_a_remedy(
        key in "networks: \\{(pods|prefix|controlPlane|nodeMask)|nodes: \\{[a-z]|api: \\{(vip|dns)|proxies: \\{http",
        value in "[\\[\\]{}0-9a-f:/#.,&*@%é -]{0,24}",
    ) {
        let problems = config::parse("f", &format!("{key}: {value}}}")).err().map(|problems| problems.0);
        prop_assert!(problems.iter().flatten().all(|problem| problem.line > 0 && !problem.remedy.is_empty()));
    }
}
