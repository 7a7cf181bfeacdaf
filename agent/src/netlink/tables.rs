//! Which nftables tables exist, asked of the kernel itself: often, and so without starting `nft`.

use std::{fmt, io};

use nix::libc;
use rtnetlink::{
    packet_core::{NLM_F_DUMP, NLM_F_REQUEST},
    sys::{Socket, SocketAddr, protocols::NETLINK_NETFILTER},
};

use super::socket::frames;

/// The netlink header, and netfilter's own.
const HEADERS: usize = 20;
const GENERATION_ID: u16 = 1;
const TABLE_NAME: u16 = 1;
const TABLE_HANDLE: u16 = 4;
const RULE_TABLE: u16 = 1;
const RULE_CHAIN: u16 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TableFamily {
    Bridge,
    Inet,
    Ip,
    Ip6,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TableName(pub TableFamily, pub &'static str);

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let family = match self.0 {
            TableFamily::Bridge => "bridge",
            TableFamily::Inet => "inet",
            TableFamily::Ip => "ip",
            TableFamily::Ip6 => "ip6",
        };
        write!(f, "{family} {}", self.1)
    }
}

pub struct Tables(Socket);

impl Tables {
    pub fn open() -> io::Result<Self> {
        let mut socket = Socket::new(NETLINK_NETFILTER)?;
        socket.bind_auto()?;
        socket.connect(&SocketAddr::new(0, 0))?;
        Ok(Self(socket))
    }

    /// A number that each change of any table raises.
    pub fn generation(&self) -> io::Result<u64> {
        let answers = self.ask(libc::NFT_MSG_GETGEN, 0, libc::NFPROTO_UNSPEC, &[])?;
        answers.first().and_then(|it| number(it, GENERATION_ID)).ok_or(io::ErrorKind::InvalidData.into())
    }

    /// The table's handle, which is new each time that it is made. `None` if there is no such table, or if
    /// it has no rule: in `chain`, where one is given.
    pub fn handle(&self, TableName(family, name): TableName, chain: Option<&str>) -> io::Result<Option<u64>> {
        let family = match family {
            TableFamily::Bridge => libc::NFPROTO_BRIDGE,
            TableFamily::Inet => libc::NFPROTO_INET,
            TableFamily::Ip => libc::NFPROTO_IPV4,
            TableFamily::Ip6 => libc::NFPROTO_IPV6,
        };
        let table = match self.ask(libc::NFT_MSG_GETTABLE, 0, family, &[(TABLE_NAME, name)]) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            answers => answers?,
        };
        let filter = Vec::from_iter([(RULE_TABLE, name)].into_iter().chain(chain.map(|it| (RULE_CHAIN, it))));
        let has_rules = !self.ask(libc::NFT_MSG_GETRULE, NLM_F_DUMP, family, &filter)?.is_empty();
        Ok(table.first().and_then(|it| number(it, TABLE_HANDLE)).filter(|_| has_rules))
    }

    /// The attributes of each message of the answer.
    fn ask(&self, kind: i32, flags: u16, family: i32, names: &[(u16, &str)]) -> io::Result<Vec<Vec<u8>>> {
        let mut request = vec![0; HEADERS];
        request[4..6].copy_from_slice(&((libc::NFNL_SUBSYS_NFTABLES << 8 | kind) as u16).to_ne_bytes());
        request[6..8].copy_from_slice(&(NLM_F_REQUEST | flags).to_ne_bytes());
        request[16] = family as u8;
        for (attribute, name) in names {
            request.extend((name.len() as u16 + 5).to_ne_bytes());
            request.extend(attribute.to_ne_bytes());
            request.extend(name.as_bytes());
            request.resize((request.len() + 1).next_multiple_of(4), 0);
        }
        let length = (request.len() as u32).to_ne_bytes();
        request[..4].copy_from_slice(&length);
        self.0.send(&request, 0)?;

        let (mut answers, mut datagram) = (Vec::new(), Vec::with_capacity(32 * 1024));
        loop {
            datagram.clear();
            self.0.recv(&mut datagram, 0)?;
            for frame in frames(&datagram) {
                let Some((head, attributes)) = frame.split_first_chunk::<HEADERS>() else { continue };
                match i32::from(u16::from_ne_bytes([head[4], head[5]])) {
                    libc::NLMSG_DONE => return Ok(answers),
                    libc::NLMSG_ERROR => {
                        let code = i32::from_ne_bytes([head[16], head[17], head[18], head[19]]);
                        return Err(io::Error::from_raw_os_error(-code));
                    }
                    _ => answers.push(attributes.to_vec()),
                }
            }
            if flags != NLM_F_DUMP {
                return Ok(answers);
            }
        }
    }
}

/// The value of an attribute that is a number, which nftables sends with its highest byte first.
fn number(mut attributes: &[u8], wanted: u16) -> Option<u64> {
    loop {
        let &[a, b, c, d] = attributes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = attributes.get(4..length)?;
        if u16::from_ne_bytes([c, d]) == wanted {
            return Some(value.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)));
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_found_behind_a_padded_name_and_a_torn_message_has_none() {
        let attribute = |kind: u16, length: u16, value: &[u8]| {
            [&length.to_ne_bytes(), &kind.to_ne_bytes(), value].concat()
        };
        let message = [attribute(1, 6, b"a\0\0\0"), attribute(4, 12, &258u64.to_be_bytes())].concat();
        assert_eq!(
            [number(&message, 4), number(&message, 9), number(&message[..14], 4)],
            [Some(258), None, None]
        );
    }
}
