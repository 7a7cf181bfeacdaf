use std::process::ExitCode;

use anyhow::Result;
use saltern_api::{About, Request};
use serde_json::json;

use crate::{
    admin,
    output::{self, Out, say, usage},
};

/// Prints the A and AAAA records that api.name should have
#[derive(clap::Args)]
#[command(after_help = "Example:\n  saltern dns >> demo.example.zone")]
pub struct Args {
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    out: Out,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let about: About = admin::block_on(admin::ask(Request::About))?;
    let name = about
        .api_name
        .ok_or_else(|| usage("the API has no name: set api.name in cluster.yaml, and apply it"))?;
    let records =
        about.api_addresses.iter().map(|address| (if address.is_ipv4() { "A" } else { "AAAA" }, address));
    match args.out {
        Out::Text => records.for_each(|(kind, address)| say(format_args!("{name}. IN {kind} {address}"))),
        Out::Json => output::json(
            &records
                .map(|(kind, address)| json!({"name": name, "type": kind, "address": address}))
                .collect::<Vec<_>>(),
        )?,
    }
    Ok(ExitCode::SUCCESS)
}
