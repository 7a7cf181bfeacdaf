//! Advertisements, as broadcast Ethernet frames. They pass exactly where ARP does, and need no open port.

use std::{
    io,
    net::{IpAddr, Ipv6Addr},
    os::fd::AsRawFd,
    time::Duration,
};

use nix::sys::socket::{LinkAddr, recvfrom};
use saltern_agent::{
    netlink::{Link, Mac},
    vip::announce::send_frames,
};
use socket2::{Domain, Socket, Type};

use super::election::{Fitness, Priority};

/// IEEE 802's first for local use.
const ETHERTYPE: u16 = 0x88b5;
const MAGIC: &[u8; 8] = b"saltern1";
/// An address as IPv6, a fitness and a rank.
const ENTRY: usize = 21;
/// These fit the smallest MTU that IPv6 allows.
const ENTRIES: usize = 60;
const FITNESSES: [Fitness; 3] = [Fitness::Unfit, Fitness::Reluctant, Fitness::Willing];

pub type Advertisement = (IpAddr, Priority);

fn encode(Mac(from): Mac, advertisements: &[Advertisement]) -> Vec<u8> {
    let mut frame =
        [&[0xff; 6][..], &from, &ETHERTYPE.to_be_bytes(), MAGIC, &[advertisements.len() as u8]].concat();
    for (address, priority) in advertisements {
        frame.extend(match address {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        });
        frame.push(priority.fitness as u8);
        frame.extend(priority.rank.to_be_bytes());
    }
    frame
}

fn decode(frame: &[u8]) -> Option<(Mac, Vec<Advertisement>)> {
    let from = Mac(frame.get(6..12)?.try_into().ok()?);
    let (count, entries) = frame.get(14..)?.strip_prefix(MAGIC)?.split_first()?;
    let entry = |entry: &[u8; ENTRY]| {
        let address = Ipv6Addr::from(*entry.first_chunk::<16>()?).to_canonical();
        let (fitness, rank) =
            (*FITNESSES.get(usize::from(entry[16]))?, u32::from_be_bytes(*entry.last_chunk()?));
        Some((address, Priority { fitness, rank }))
    };
    Some((from, entries.as_chunks().0.iter().take(usize::from(*count)).filter_map(entry).collect()))
}

pub fn send(link: &Link, advertisements: &[Advertisement]) -> io::Result<()> {
    let Some(mac) = link.mac else { return Ok(()) };
    send_frames(link, advertisements.chunks(ENTRIES).map(|some| encode(mac, some)))
}

pub struct Listener(Socket);

impl Listener {
    pub fn open(patience: Duration) -> io::Result<Self> {
        let socket = Socket::new(Domain::PACKET, Type::RAW, Some(i32::from(ETHERTYPE.to_be()).into()))?;
        socket.set_read_timeout(Some(patience)).map(|()| Self(socket))
    }

    /// Waits for one frame, and takes all that have come. Each is given with its sender and the link's index.
    pub fn receive(&self) -> io::Result<Vec<(Mac, usize, Vec<Advertisement>)>> {
        let (mut frame, mut all) = ([0; 1514], Vec::new());
        self.0.set_nonblocking(false)?;
        // So many that a flood does not keep this node from advertising.
        for _ in 0..1000 {
            let Ok((length, from)) = recvfrom::<LinkAddr>(self.0.as_raw_fd(), &mut frame) else { break };
            all.extend(
                decode(&frame[..length]).zip(from).map(|((mac, said), from)| (mac, from.ifindex(), said)),
            );
            self.0.set_nonblocking(true)?;
        }
        Ok(all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_read_back_whatever_pads_it_and_a_strange_one_is_not() {
        let (mac, addresses) = (Mac([2, 0, 0, 0, 0, 7]), ["192.0.2.200", "2001:db8::200", "192.0.2.1"]);
        let advertise =
            |(address, fitness): (&str, _)| (address.parse().unwrap(), Priority { fitness, rank: 258 });
        let all: Vec<_> = addresses.into_iter().zip(FITNESSES).map(advertise).collect();
        let mut frame = [encode(mac, &all), vec![0; 42]].concat();
        assert_eq!(decode(&frame), Some((mac, all)));
        frame[14] = b'x';
        assert_eq!([decode(&frame), decode(&frame[..9])], [None, None]);
    }
}
