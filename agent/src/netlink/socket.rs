//! Requests and answers on a netlink socket.

use std::{io, net::IpAddr};

use rtnetlink::{
    packet_core::{NLM_F_ACK, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload},
    packet_route::{AddressFamily, RouteNetlinkMessage},
    sys::{Socket, SocketAddr, protocols::NETLINK_ROUTE},
};

pub(super) type Message = RouteNetlinkMessage;

pub struct Netlink {
    socket: Socket,
}

impl Netlink {
    /// The kernel never sends a datagram of more than 32 KiB unless one message needs it.
    const DATAGRAM: usize = 64 * 1024;
    const DUMP_ATTEMPTS: usize = 10;

    pub fn open() -> io::Result<Self> {
        let mut socket = Socket::new(NETLINK_ROUTE)?;
        socket.bind_auto()?;
        socket.connect(&SocketAddr::new(0, 0))?;
        Ok(Self { socket })
    }

    /// Lists a table, again if it changed while it was being read.
    pub(super) fn dump(&self, request: Message) -> io::Result<Vec<Message>> {
        for _ in 0..Self::DUMP_ATTEMPTS {
            if let Some(messages) = self.exchange(request.clone(), NLM_F_DUMP)? {
                return Ok(messages);
            }
        }
        Err(io::Error::other("the kernel's table kept changing while it was read"))
    }

    pub(super) fn change(&self, request: Message, flags: u16) -> io::Result<()> {
        self.exchange(request, NLM_F_ACK | flags).map(drop)
    }

    /// Deleting what is already gone is no error.
    pub(super) fn delete(&self, request: Message) -> io::Result<()> {
        use nix::errno::Errno::{self, EADDRNOTAVAIL, ENODEV, ENOENT, ESRCH};
        self.change(request, 0).or_else(|error| match error.raw_os_error().map(Errno::from_raw) {
            Some(ENOENT | ESRCH | ENODEV | EADDRNOTAVAIL) => Ok(()),
            _ => Err(error),
        })
    }

    /// Sends a request and reads its whole answer: `None` if the kernel marked that inconsistent.
    pub(super) fn exchange(&self, request: Message, flags: u16) -> io::Result<Option<Vec<Message>>> {
        let mut request = NetlinkMessage::from(request);
        request.header.flags = NLM_F_REQUEST | flags;
        request.finalize();
        let mut bytes = vec![0; request.buffer_len()];
        request.serialize(&mut bytes);
        self.socket.send(&bytes, 0)?;

        let (mut answer, mut consistent) = (Vec::new(), true);
        let mut datagram = Vec::with_capacity(Self::DATAGRAM);
        loop {
            datagram.clear();
            match self.socket.recv(&mut datagram, 0) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                received => received?,
            };
            for frame in frames(&datagram) {
                // One exotic device that the library cannot decode must not hide the others.
                let Ok(message) = NetlinkMessage::<Message>::deserialize(frame)
                    .inspect_err(|error| tracing::warn!("skipping a netlink message: {error}"))
                else {
                    continue;
                };
                consistent &= message.header.flags & NLM_F_DUMP_INTR == 0;
                match message.payload {
                    NetlinkPayload::InnerMessage(inner) => answer.push(inner),
                    NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.to_io()),
                    NetlinkPayload::Error(_) | NetlinkPayload::Done(_) => {
                        return Ok(consistent.then_some(answer));
                    }
                    _ => {}
                }
            }
        }
    }
}

/// The messages of a datagram. Each begins with its length and is padded to four bytes.
pub(super) fn frames(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = u32::from_ne_bytes(*rest.first_chunk()?) as usize;
        let frame = rest.get(..length).filter(|frame| !frame.is_empty())?;
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some(frame)
    })
}

pub(super) fn family(address: IpAddr) -> AddressFamily {
    if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 }
}
