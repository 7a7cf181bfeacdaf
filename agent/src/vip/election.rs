//! Who may have the VIP. Only this node's monotonic clock counts: the times in the Lease are for people.

use std::time::{Duration, Instant};

/// A holder keeps the address this long from when it *sent* a renewal; the others wait this long from
/// when they *saw* it. So the holder has let go before anyone takes over.
pub const TERM: Duration = Duration::from_secs(crate::netlink::Address::FLOATING_LIFETIME as u64);

/// The Lease as it was last seen, and since when it has looked so.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sighting {
    /// Empty for nobody.
    pub holder: String,
    pub version: String,
    pub since: Instant,
}

impl Sighting {
    /// Takes in a reading: the Lease's holder and version, or none if there is no Lease.
    /// Deleting the Lease does not end its holder's term, for the holder may not know yet.
    pub fn updated(last: Option<Self>, read: Option<(&str, &str)>, now: Instant) -> Option<Self> {
        match read {
            Some((holder, version)) if last.as_ref().is_none_or(|last| last.version != version) => {
                Some(Self { holder: holder.into(), version: version.into(), since: now })
            }
            _ => last,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Move {
    /// Write this node in as the holder: a renewal or a takeover.
    Claim,
    Release,
    Wait,
}

/// `fit` says whether this node could serve the VIP.
pub fn decide(node: &str, fit: bool, seen: Option<&Sighting>, now: Instant) -> Move {
    let ours = seen.is_some_and(|seen| seen.holder == node);
    let free = seen.is_none_or(|seen| seen.holder.is_empty() || now.duration_since(seen.since) >= TERM);
    match (fit, ours, free) {
        (true, true, _) | (true, _, true) => Move::Claim,
        (false, true, _) => Move::Release,
        _ => Move::Wait,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the node `me` does after each reading, taken at the given second.
    fn moves(fit: bool, readings: &[(u64, Option<(&str, &str)>)]) -> Vec<Move> {
        let (start, mut seen) = (Instant::now(), None);
        let step = |&(second, read): &(u64, Option<(&str, &str)>)| {
            let now = start + Duration::from_secs(second);
            seen = Sighting::updated(seen.take(), read, now);
            decide("me", fit, seen.as_ref(), now)
        };
        readings.iter().map(step).collect()
    }

    #[test]
    fn a_holder_that_renews_is_left_alone_and_a_silent_one_replaced() {
        let readings =
            [(0, "1"), (4, "2"), (8, "2"), (9, "2")].map(|(at, version)| (at, Some(("other", version))));
        assert_eq!(moves(true, &readings), [Move::Wait, Move::Wait, Move::Wait, Move::Claim]);
    }

    #[test]
    fn a_missing_released_or_own_lease_is_claimed_at_once() {
        for read in [None, Some(("", "1")), Some(("me", "1"))] {
            assert_eq!(moves(true, &[(0, read)]), [Move::Claim]);
        }
    }

    #[test]
    fn a_deleted_lease_is_its_holders_to_make_again() {
        assert_eq!(
            moves(true, &[(0, Some(("other", "1"))), (1, None), (5, None)]),
            [Move::Wait, Move::Wait, Move::Claim]
        );
        assert_eq!(moves(true, &[(0, Some(("me", "1"))), (1, None)]), [Move::Claim, Move::Claim]);
    }

    #[test]
    fn an_unfit_node_lets_go_and_never_claims() {
        let readings = [(0, None), (1, Some(("me", "1"))), (2, Some(("", "2"))), (60, Some(("", "2")))];
        assert_eq!(moves(false, &readings), [Move::Wait, Move::Release, Move::Wait, Move::Wait]);
    }
}
