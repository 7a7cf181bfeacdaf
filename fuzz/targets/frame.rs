//! Bytes from a peer, with and without a right length before them, read as each side reads them.

#![no_main]

use futures::FutureExt;
use saltern_wire::{
    certificate::Certificate,
    frame::{self, Allowance},
    protocol::{Application, Order, Request, Running},
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = Order::decode(bytes);
    let framed = [&u32::try_from(bytes.len()).unwrap().to_be_bytes(), bytes].concat();
    for stream in [bytes, &framed] {
        let _ = Allowance::for_a_run().next::<Running>(&mut &*stream).now_or_never().unwrap();
        let Ok(request) = frame::read(&mut &*stream, frame::STRANGER_LIMIT).now_or_never().unwrap() else {
            continue;
        };
        let mut again = Vec::new();
        frame::write(&mut again, &request).now_or_never().unwrap().unwrap();
        frame::read::<Request>(&mut &again[..], frame::LIMIT).now_or_never().unwrap().unwrap();
        match request {
            Request::Enroll(Application { facts, .. }) | Request::Hello { facts, .. }
                if facts.check().is_ok() =>
            {
                assert_eq!(saltern_states::grains("w1", &facts)["id"], "w1");
            }
            Request::Identity { certificate } => drop(Certificate::from_pem(certificate.as_bytes())),
            _ => {}
        }
    }
});
