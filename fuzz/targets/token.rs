//! A join token: as text, and as a body whose checksum is right, which mutation alone would never find.

#![no_main]

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use saltern_model::Digest;
use saltern_wire::Token;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let body = [bytes, &Digest::of([b"id", bytes].concat()).0[..4]].concat();
    let sealed = format!("saltern1.id.{}", BASE64_URL_SAFE_NO_PAD.encode(body));
    for token in
        [&*String::from_utf8_lossy(bytes), &sealed].iter().filter_map(|text| text.parse::<Token>().ok())
    {
        assert!(token.to_string().parse::<Token>().unwrap() == token);
    }
});
