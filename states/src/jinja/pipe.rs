//! The renderers that a first line such as `#!jinja|yaml` chooses.

use super::Rendered;
use crate::error::{Place, Result};

pub struct Pipe {
    pub has_jinja: bool,
    has_gpg: bool,
}

impl Pipe {
    pub fn of(path: &str, source: &[u8]) -> Result<Self> {
        let first = String::from_utf8_lossy(source.split(|byte| *byte == b'\n').next().unwrap_or_default());
        let Some(pipe) = first.trim_start_matches('\u{feff}').strip_prefix("#!") else {
            return Ok(Self { has_jinja: true, has_gpg: false });
        };
        let mut names: Vec<_> = pipe.split('|').map(str::trim).collect();
        let has_gpg = names.pop_if(|last| *last == "gpg").is_some();
        let has_jinja = match names[..] {
            ["jinja", "yaml" | "json"] | ["yaml_jinja" | "json_jinja"] => true,
            ["yaml" | "json"] => false,
            [program, ..] if program.starts_with('/') => true,
            _ => {
                let place = Place { file: path.into(), line: 1 };
                return Err(place.error("the only renderers are jinja, yaml and json"));
            }
        };
        Ok(Self { has_jinja, has_gpg })
    }

    /// `gpg` leaves all but encrypted text as it is, so a file without any needs no key.
    pub fn check(&self, rendered: &Rendered) -> Result<()> {
        let mut lines = rendered.text.lines().take_while(|_| self.has_gpg);
        match lines.position(|line| line.contains("-----BEGIN PGP MESSAGE-----")) {
            Some(at) => Err(rendered
                .place(at + 1)
                .error("saltern cannot decrypt GPG: use `saltern encrypt` for this value")),
            None => Ok(()),
        }
    }
}
