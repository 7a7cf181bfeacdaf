//! A token, or a master's address, as people give them.

use std::{
    fs::File,
    io::{self, IsTerminal},
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    path::Path,
};

use anyhow::Result;
use saltern_model::ports;
use saltern_wire::Token;

use crate::{
    config_file::read_text,
    output::{remark, usage},
};

/// From the argument, from standard input if that is `-`, or from the file.
pub fn read(argument: Option<&str>, file: Option<&Path>) -> Result<Option<Token>> {
    let text = match (argument, file) {
        (Some("-"), _) => {
            if io::stdin().is_terminal() {
                remark("Paste the token, then press Enter and Ctrl-D.");
            }
            read_text(Ok(io::stdin()), Token::MAX_BYTES)
                .map_err(|error| usage(format_args!("cannot read the token: {error}")))?
        }
        (Some(text), _) => text.to_owned(),
        (None, Some(file)) => read_text(File::open(file), Token::MAX_BYTES)
            .map_err(|error| usage(format_args!("cannot read {}: {error}", file.display())))?,
        (None, None) => return Ok(None),
    };
    text.parse().map(Some).map_err(usage)
}

/// An address or a name, with or without a port.
pub fn locate(master: &str) -> Result<Vec<SocketAddr>> {
    if let Ok(address) = master.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Ok(vec![(address, ports::MASTER).into()]);
    }
    let found = master.to_socket_addrs().or_else(|_| (master, ports::MASTER).to_socket_addrs());
    Ok(found.map_err(|error| usage(format_args!("cannot find the master {master}: {error}")))?.collect())
}
