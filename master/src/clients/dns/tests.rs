use std::sync::{Arc, Mutex};

use hickory_proto::rr::{TSigResponseContext, rdata::CNAME};
use saltern_model::Secret;
use tokio::net::TcpListener;

use super::*;

const NAME: &str = "api.demo.example";

/// A primary server for `demo.example` that holds one name.
#[derive(Default)]
struct Zone {
    records: Vec<Record>,
    updates: usize,
    unsigned: bool,
}

impl Zone {
    fn answer(&mut self, bytes: &[u8], key: &TSigner) -> Vec<u8> {
        let request = Message::from_vec(bytes).unwrap();
        let mut answer = Message::response(request.id, request.op_code);
        answer.metadata.authoritative = true;
        let context = match key.verify_message_byte(bytes, None, true) {
            Ok((mac, ..)) => {
                self.serve(&request, &mut answer);
                TSigResponseContext::new(request.id, now(), key.clone(), mac, None)
            }
            Err(_) => {
                answer.metadata.response_code = ResponseCode::NotAuth;
                TSigResponseContext::bad_signature(request.id, now(), key.clone())
            }
        };
        if !self.unsigned {
            answer.set_signature(context.sign(&answer.to_vec().unwrap()).unwrap());
        }
        answer.to_vec().unwrap()
    }

    fn serve(&mut self, request: &Message, answer: &mut Message) {
        let query = &request.queries[0];
        if request.op_code == OpCode::Query {
            let matches =
                |record: &&Record| [query.query_type, RecordType::CNAME].contains(&record.record_type());
            answer.add_answers(self.records.iter().filter(matches).cloned());
        } else if query.name != absolute("demo.example").unwrap() {
            answer.metadata.response_code = ResponseCode::NotAuth;
        } else if !has_alias(&self.records) {
            self.updates += 1;
            for change in request.updates() {
                match change.dns_class {
                    DNSClass::ANY => {
                        self.records.retain(|record| record.record_type() != change.record_type())
                    }
                    _ => self.records.push(change.clone()),
                }
            }
        }
    }
}

async fn listen() -> (DnsUpdate, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let update = DnsUpdate {
        server: listener.local_addr().unwrap(),
        zone: "demo.example".into(),
        ttl: 60,
        key_name: "saltern".into(),
        algorithm: "hmac-sha256".into(),
        secret: Secret::new(STANDARD.encode("the right secret")),
    };
    (update, listener)
}

async fn start(zone: Zone) -> (DnsUpdate, Arc<Mutex<Zone>>) {
    let (update, listener) = listen().await;
    let zone = Arc::new(Mutex::new(zone));
    let (served, key) = (zone.clone(), signer(&update).unwrap());
    tokio::spawn(async move {
        loop {
            let (mut stream, _) = listener.accept().await.unwrap();
            let request = read_frame(&mut stream).await.unwrap();
            let answer = served.lock().unwrap().answer(&request, &key);
            write_frame(&mut stream, &answer).await.unwrap();
        }
    });
    (update, zone)
}

fn addresses(text: &str) -> Vec<IpAddr> {
    text.split_whitespace().map(|address| address.parse().unwrap()).collect()
}

async fn failure(update: &DnsUpdate) -> ErrorKind {
    publish(update, NAME, &addresses("192.0.2.11")).await.unwrap_err().kind
}

#[tokio::test]
async fn each_change_is_one_update_and_leaves_no_stale_family() {
    let (update, zone) = start(Zone::default()).await;
    let steps = ["192.0.2.11 192.0.2.12", "192.0.2.11 2001:db8::11", "2001:db8::11", ""];
    for wanted in steps.map(addresses) {
        assert!(publish(&update, NAME, &wanted).await.unwrap());
        assert_eq!(lookup(&update, NAME).await.unwrap(), wanted);
        assert!(!publish(&update, NAME, &wanted).await.unwrap());
    }
    assert_eq!(zone.lock().unwrap().updates, steps.len());
}

#[tokio::test]
async fn a_wrong_secret_or_zone_is_named() {
    let (update, _) = start(Zone::default()).await;
    let wrong_secret = DnsUpdate { secret: Secret::new(STANDARD.encode("another")), ..update.clone() };
    assert!(matches!(failure(&wrong_secret).await, ErrorKind::WrongSecret(_)));
    assert!(matches!(
        failure(&DnsUpdate { zone: "example".into(), ..update }).await,
        ErrorKind::WrongZone { .. }
    ));
}

#[tokio::test]
async fn an_unsigned_answer_is_not_believed() {
    let (update, _) = start(Zone { unsigned: true, ..Zone::default() }).await;
    assert!(matches!(failure(&update).await, ErrorKind::Untrusted(_)));
}

#[tokio::test]
async fn an_update_that_a_cname_swallows_is_an_error() {
    let alias =
        Record::from_rdata(absolute(NAME).unwrap(), 60, RData::CNAME(CNAME(absolute("lb.example").unwrap())));
    let (update, _) = start(Zone { records: vec![alias], ..Zone::default() }).await;
    assert!(matches!(failure(&update).await, ErrorKind::Alias(_)));
}

#[tokio::test]
async fn silence_has_a_deadline() {
    let (update, _never_answers) = listen().await;
    assert!(matches!(failure(&update).await, ErrorKind::Silent));
}
