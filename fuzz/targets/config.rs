//! A `cluster.yaml`.

#![no_main]

use saltern_pillar::config;

libfuzzer_sys::fuzz_target!(|text: &str| {
    match config::parse("cluster.yaml", text) {
        Ok(parsed) => {
            assert!(parsed.config.secrets().iter().all(|secret| !secret.expose().is_empty()));
            let _ = config::components::check("cluster.yaml", text, None);
        }
        Err(problems) => {
            assert!(problems.0.iter().all(|problem| problem.line > 0 && !problem.remedy.is_empty()))
        }
    }
});
