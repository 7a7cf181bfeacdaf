use std::{
    io::{IsTerminal, stdin},
    process::ExitCode,
};

use anyhow::{Context, Result};
use console::Term;
use saltern_api::{About, Request};

use crate::{
    admin,
    config_file::read_text,
    output::{remark, say, usage},
};

const MAX_BYTES: usize = 1 << 20;

/// Encrypts a pillar value from standard input, so that it can be kept in git and only the masters can read it
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  saltern encrypt password >>pillar/db.sls\n  saltern encrypt <tls.key")]
pub struct Args {
    /// Print it as the value of this key, ready for a pillar file
    key: Option<String>,
    /// The cluster's public key, so that no master is asked
    #[arg(long, short, value_name = "KEY")]
    recipient: Option<String>,
    /// Print the cluster's public key instead
    #[arg(long, conflicts_with_all = ["key", "recipient"])]
    print_recipient: bool,
}

pub fn run(Args { key, recipient, print_recipient }: Args) -> Result<ExitCode> {
    let recipient = match recipient {
        Some(given) => given,
        None => admin::block_on(admin::ask::<About>(Request::About))?
            .recipient
            .context("this master decrypts no values: upgrade it with `saltern upgrade --binary`")?,
    };
    if print_recipient {
        say(recipient);
        return Ok(ExitCode::SUCCESS);
    }
    #[expect(deprecated, reason = "the distributions' age can encrypt to it too")]
    let recipient: age::x25519::Recipient = recipient.trim().parse().map_err(|_| {
        usage("--recipient is not an age public key: give what `saltern encrypt --print-recipient` prints")
    })?;
    let text = if stdin().is_terminal() {
        remark("Type the value, which is not shown, and press Enter:");
        Term::stderr().read_secure_line()?
    } else {
        read_text(Ok(stdin()), MAX_BYTES).map_err(|error| {
            usage(format_args!("cannot read the value: {error}. It must be text, such as base64"))
        })?
    };
    let text = without_line_end(&text);
    if text.is_empty() {
        return Err(usage("the value is empty: give it on standard input"));
    }
    let armour = age::encrypt_and_armor(&recipient, text.as_bytes())?;
    let armour = armour.trim_end();
    match key {
        Some(key) => say(format_args!(
            "{}: |\n  {}",
            saltern_states::to_yaml(&key.into()).trim_end(),
            armour.replace('\n', "\n  ")
        )),
        None => say(armour),
    }
    Ok(ExitCode::SUCCESS)
}

/// `echo` ends a password with a line end that is no part of it. A text of several lines keeps its last.
fn without_line_end(text: &str) -> &str {
    match Vec::from_iter(text.lines())[..] {
        [line] => line,
        _ => text,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_single_line_loses_its_end() {
        let kept = ["hush", "hush\n", "hush\r\n", " hush \n", "a\nb\n"].map(super::without_line_end);
        assert_eq!(kept, ["hush", "hush", "hush", " hush ", "a\nb\n"]);
    }
}
