use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use saltern_model::{Digest, Invalid};

use crate::protocol::Proof;

const PREFIX: &str = "saltern1.";
/// Begins the id of a token that is for an operator. A node's is hexadecimal.
const OPERATOR: &str = "op";

/// Where the masters are, how to know them, and the right to enroll or to log in.
///
/// Its text is `saltern1.ID.BODY`. The body is, in base64url: the secret, the CA's fingerprint,
/// each address as length, octets and port, and four bytes of checksum.
#[derive(Clone, PartialEq, Eq)]
pub struct Token {
    pub id: String,
    pub secret: [u8; 16],
    pub ca: Digest,
    pub masters: Vec<SocketAddr>,
}

impl Token {
    /// Of its text, with any line breaks and indentation. Enough for a hundred masters.
    pub const MAX_BYTES: usize = 8 << 10;

    pub fn generate(ca: Digest, masters: Vec<SocketAddr>) -> Self {
        Self {
            id: format!("{:08x}", u32::from_be_bytes(crate::random())),
            secret: crate::random(),
            ca,
            masters,
        }
    }

    pub fn for_operator(ca: Digest, masters: Vec<SocketAddr>) -> Self {
        let token = Self::generate(ca, masters);
        Self { id: format!("{OPERATOR}{}", token.id), ..token }
    }

    pub fn is_for_operator(&self) -> bool {
        self.id.starts_with(OPERATOR)
    }

    pub fn proof(&self) -> Proof {
        Proof { id: self.id.clone(), secret: self.secret }
    }

    fn checksum(id: &str, body: &[u8]) -> [u8; 4] {
        let Digest([a, b, c, d, ..]) = Digest::of([id.as_bytes(), body].concat());
        [a, b, c, d]
    }

    fn decode(text: &str) -> Option<Self> {
        let (id, body) = text.split_once('.')?;
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(body).ok()?;
        let (body, _) =
            bytes.split_last_chunk::<4>().filter(|(body, sum)| Self::checksum(id, body) == **sum)?;
        let (secret, rest) = body.split_first_chunk()?;
        let (ca, mut rest) = rest.split_first_chunk()?;
        let mut masters = Vec::new();
        while let Some((&length, tail)) = rest.split_first() {
            let (octets, tail) = tail.split_at_checked(length.into())?;
            let (port, tail) = tail.split_first_chunk()?;
            let v4 = <[u8; 4]>::try_from(octets).map(IpAddr::from);
            let address = v4.or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from)).ok()?;
            masters.push(SocketAddr::new(address, u16::from_be_bytes(*port)));
            rest = tail;
        }
        Some(Self { id: id.into(), secret: *secret, ca: Digest(*ca), masters })
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut body = [&self.secret[..], &self.ca.0].concat();
        for master in &self.masters {
            match master.ip() {
                IpAddr::V4(address) => body.extend([4].into_iter().chain(address.octets())),
                IpAddr::V6(address) => body.extend([16].into_iter().chain(address.octets())),
            }
            body.extend(master.port().to_be_bytes());
        }
        body.extend(Self::checksum(&self.id, &body));
        write!(f, "{PREFIX}{}.{}", self.id, BASE64_URL_SAFE_NO_PAD.encode(body))
    }
}

impl FromStr for Token {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.len() > Self::MAX_BYTES {
            let limit = Self::MAX_BYTES;
            return Err(Invalid(format!(
                "this is over {limit} bytes, so it is no token: give the token alone"
            )));
        }
        // Terminals wrap tokens, and mail and editors add marks of their own.
        let text: String =
            text.chars().filter(|c| !c.is_whitespace() && !"\"'`“”‘’\u{feff}\u{200b}".contains(*c)).collect();
        let rest = text.strip_prefix(PREFIX).ok_or_else(|| {
            Invalid(format!("this is not a token, which begins with `{PREFIX}`: get one from `saltern token create` for a node, or `saltern operator add` for a person"))
        })?;
        Self::decode(rest).ok_or_else(|| {
            Invalid("the token is cut short or has a wrong character: copy all of it again".into())
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_body_under_a_right_checksum_is_refused_or_reads_back(tail in prop::collection::vec(0..20u8, 0..24)) {
            let mut body = [vec![7; 48], tail].concat();
            body.extend(Token::checksum("id", &body));
            let text = format!("{PREFIX}id.{}", BASE64_URL_SAFE_NO_PAD.encode(body));
            prop_assert!(text.parse::<Token>().map_or(true, |token| token.to_string() == text));
        }

        #[test]
        fn a_token_reads_back_wrapped_and_is_refused_cut(addresses: Vec<(IpAddr, u16)>, cut in 1..60usize) {
            let token = Token::generate(Digest::of("ca"), addresses.into_iter().map(SocketAddr::from).collect());
            let text = token.to_string();
            let wrapped = format!("\u{feff}“{}\r\n  {}”\n", &text[..cut], &text[cut..]);
            prop_assert!(wrapped.parse::<Token>().unwrap() == token);
            prop_assert!(text[..text.len() - cut].parse::<Token>().is_err());
        }
    }
}
