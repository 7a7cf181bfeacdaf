//! Keeps the API's A and AAAA records in the site's DNS, by RFC 2136 with TSIG.
//!
//! Everything goes over TCP and is signed both ways, queries included, so that a server with several
//! views reads from the one that it writes to.

use std::{
    collections::BTreeSet,
    io,
    net::{IpAddr, SocketAddr},
    time::{Duration, SystemTime},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use hickory_proto::{
    op::{Message, OpCode, Query, ResponseCode, UpdateMessage},
    rr::{
        DNSClass, Name, RData, Record, RecordType, TSigner,
        rdata::tsig::{TsigAlgorithm, TsigError},
    },
};
use saltern_pillar::config::DnsUpdate;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

const TIMEOUT: Duration = Duration::from_secs(5);
/// How far apart the two clocks may be, in seconds. RFC 8945 recommends this.
const FUDGE: u16 = 300;
const TYPES: [RecordType; 2] = [RecordType::A, RecordType::AAAA];

#[derive(Debug, thiserror::Error)]
#[error("the DNS server {server} {kind}")]
pub struct Error {
    pub server: SocketAddr,
    pub kind: ErrorKind,
}

#[derive(Debug, thiserror::Error)]
pub enum ErrorKind {
    #[error("cannot be asked: {0}: correct api.dns")]
    Request(String),
    #[error("cannot be reached ({0}): check api.dns.server, and that it takes TCP from the masters")]
    Unreachable(io::Error),
    #[error("did not answer within {} seconds: check api.dns.server, and any firewall before it", TIMEOUT.as_secs())]
    Silent,
    #[error(
        "does not accept the key {0} for this: check api.dns.keyName, algorithm and zone, and what the key may update"
    )]
    UnknownKey(String),
    #[error("has another secret for the key {0}: correct api.dns.secret")]
    WrongSecret(String),
    #[error("finds the signature's time wrong: set its clock and the master's to within {FUDGE} seconds")]
    Clock,
    #[error(
        "is not in charge of {name} in the zone {zone}: check api.dns.zone, and that this is its primary server"
    )]
    WrongZone { name: String, zone: String },
    #[error(
        "answered \"{0}\": check that it is the zone's primary and lets the key update A and AAAA records, and read its log"
    )]
    Refused(ResponseCode),
    #[error(
        "gave an answer that cannot be trusted ({0}): check api.dns.server, and that nothing on the way rewrites DNS"
    )]
    Untrusted(String),
    #[error(
        "has {0} as a CNAME, which can have no addresses of its own: remove it, or choose another api.name"
    )]
    Alias(String),
}

/// Makes `addresses` the only A and AAAA records of `name`, in one atomic update. Tells whether it had to.
pub async fn publish(update: &DnsUpdate, name: &str, addresses: &[IpAddr]) -> Result<bool, Error> {
    let publish = async {
        let client = Client::new(update, name)?;
        let wanted: BTreeSet<_> = addresses.iter().copied().collect();
        let records = client.records().await?;
        if addresses_in(&records) == wanted && records.iter().all(|record| record.ttl == update.ttl) {
            return Ok(false);
        }
        client.ask(client.replacement(&wanted)).await?;
        // A server takes an update to a CNAME and ignores it. One from a wildcard gives way.
        if has_alias(&records) && has_alias(&client.records().await?) {
            return Err(ErrorKind::Alias(name.into()));
        }
        Ok(true)
    };
    publish.await.map_err(|kind| Error { server: update.server, kind })
}

/// The addresses that the server has for `name`. Sorted, IPv4 first.
pub async fn lookup(update: &DnsUpdate, name: &str) -> Result<Vec<IpAddr>, Error> {
    let lookup = async {
        let records = Client::new(update, name)?.records().await?;
        if has_alias(&records) {
            return Err(ErrorKind::Alias(name.into()));
        }
        Ok(addresses_in(&records).into_iter().collect())
    };
    lookup.await.map_err(|kind| Error { server: update.server, kind })
}

fn addresses_in(records: &[Record]) -> BTreeSet<IpAddr> {
    records.iter().filter_map(|record| record.data.ip_addr()).collect()
}

fn has_alias(records: &[Record]) -> bool {
    records.iter().any(|record| record.record_type() == RecordType::CNAME)
}

struct Client<'a> {
    update: &'a DnsUpdate,
    name: Name,
    zone: Name,
    signer: TSigner,
}

impl<'a> Client<'a> {
    fn new(update: &'a DnsUpdate, name: &str) -> Result<Self, ErrorKind> {
        Ok(Self { update, name: absolute(name)?, zone: absolute(&update.zone)?, signer: signer(update)? })
    }

    async fn records(&self) -> Result<Vec<Record>, ErrorKind> {
        let mut records = Vec::new();
        for record_type in TYPES {
            let mut question = Message::query();
            question.add_query(Query::query(self.name.clone(), record_type));
            let answer = self.ask(question).await?;
            if !answer.authoritative {
                return Err(self.wrong_zone());
            }
            records.extend(answer.answers.into_iter().filter(|record| record.name == self.name));
        }
        Ok(records)
    }

    fn replacement(&self, addresses: &BTreeSet<IpAddr>) -> Message {
        let mut message = Message::query();
        message.metadata.op_code = OpCode::Update;
        message.add_zone(Query::query(self.zone.clone(), RecordType::SOA));
        for record_type in TYPES {
            let mut delete_all = Record::update0(self.name.clone(), 0, record_type);
            delete_all.dns_class = DNSClass::ANY;
            message.add_update(delete_all);
        }
        for &address in addresses {
            message.add_update(Record::from_rdata(self.name.clone(), self.update.ttl, RData::from(address)));
        }
        message
    }

    async fn ask(&self, mut request: Message) -> Result<Message, ErrorKind> {
        let verifier = request.finalize(&self.signer, now()).map_err(bad_request)?;
        let mut verifier = verifier.ok_or_else(|| bad_request("the request was not signed"))?;
        let bytes = request.to_vec().map_err(bad_request)?;
        let exchange = async {
            let mut stream = TcpStream::connect(self.update.server).await?;
            write_frame(&mut stream, &bytes).await?;
            read_frame(&mut stream).await
        };
        let bytes = tokio::time::timeout(TIMEOUT, exchange).await.map_err(|_| ErrorKind::Silent)?;
        let bytes = bytes.map_err(ErrorKind::Unreachable)?;
        let answer = Message::from_vec(&bytes).map_err(|error| ErrorKind::Untrusted(error.to_string()))?;

        // A refusal may come unsigned. It is believed, since all it can do is to fail.
        let key = || self.update.key_name.clone();
        match (answer.signature().and_then(|signature| signature.data.error), answer.response_code) {
            (Some(TsigError::BadKey), _) => return Err(ErrorKind::UnknownKey(key())),
            (Some(TsigError::BadSig), _) => return Err(ErrorKind::WrongSecret(key())),
            (Some(TsigError::BadTime), _) => return Err(ErrorKind::Clock),
            (_, ResponseCode::NoError) => {}
            (_, ResponseCode::NXDomain) if request.op_code == OpCode::Query => {}
            (_, ResponseCode::NotAuth | ResponseCode::NotZone) => return Err(self.wrong_zone()),
            (_, ResponseCode::Refused) if request.op_code == OpCode::Query => return Err(self.wrong_zone()),
            (_, code) => return Err(ErrorKind::Refused(code)),
        }
        verifier.verify(&bytes).map_err(|error| ErrorKind::Untrusted(error.to_string()))?;
        Ok(answer)
    }

    fn wrong_zone(&self) -> ErrorKind {
        ErrorKind::WrongZone { name: self.name.to_string(), zone: self.zone.to_string() }
    }
}

fn signer(update: &DnsUpdate) -> Result<TSigner, ErrorKind> {
    let algorithm = match update.algorithm.as_str() {
        "hmac-sha256" => TsigAlgorithm::HmacSha256,
        "hmac-sha384" => TsigAlgorithm::HmacSha384,
        "hmac-sha512" => TsigAlgorithm::HmacSha512,
        other => return Err(bad_request(format!("there is no algorithm {other}"))),
    };
    let key = STANDARD.decode(update.secret.expose()).map_err(|_| bad_request("the secret is not base64"))?;
    TSigner::new(key, algorithm, absolute(&update.key_name)?, FUDGE).map_err(bad_request)
}

fn absolute(name: &str) -> Result<Name, ErrorKind> {
    Name::from_ascii(format!("{}.", name.trim_end_matches('.'))).map_err(bad_request)
}

fn bad_request(cause: impl ToString) -> ErrorKind {
    ErrorKind::Request(cause.to_string())
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

async fn write_frame(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat()).await
}

async fn read_frame(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

#[cfg(test)]
mod tests;
