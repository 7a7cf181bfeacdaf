//! An SLS file, from its YAML to a plan.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| saltern_fuzz::compile(&[("main.sls", text)]));
