//! A template, through the rewriting and the filters.

#![no_main]

const MAIN: &str = "#!yaml\n/a: {file.managed: [source: salt://template, template: jinja]}";

libfuzzer_sys::fuzz_target!(|text: &str| saltern_fuzz::compile(&[("main.sls", MAIN), ("template", text)]));
