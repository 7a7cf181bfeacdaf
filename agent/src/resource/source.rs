//! The bytes that a state is given: in the plan, in a file on the node, or at a URL.

use std::{
    borrow::Cow,
    fs::File,
    io::{self, Read, Seek, Write},
    path::Path,
    time::Duration,
};

use aws_lc_rs::digest::{self, Algorithm};
use saltern_model::{State, plan::Content};

use crate::error::{Context, Failure, Result};

const MAX_BYTES: u64 = 2 << 30;

/// Where to look if the plan holds no content, and what must be found there.
#[derive(Clone, Copy, Default)]
pub struct Source<'a> {
    pub places: Option<&'a [String]>,
    pub hash: Option<&'a str>,
    /// The name to look for in a list of digests.
    pub hash_name: Option<&'a str>,
    pub skip_verify: bool,
    /// Whether https stands in for a missing `hash`.
    pub is_tls_enough: bool,
}

/// The content of a state that takes no `source_hash`.
pub fn content<'a>(state: &'a State, places: Option<&[String]>) -> Result<Option<Cow<'a, [u8]>>> {
    if matches!(state.content, Content::None) && places.unwrap_or_default().iter().any(|at| is_remote(at)) {
        return Err(Failure::Failed(
            "this function takes no source at a URL: fetch it with file.managed, and give that path".into(),
        ));
    }
    Source { places, ..Source::default() }.read(state)
}

impl<'a> Source<'a> {
    /// A package or a repository's key, which root will run or trust. It comes over https, or its URL ends
    /// in its checksum.
    pub fn trusted(place: &'a String) -> Result<Self> {
        let hash = place
            .split_once('#')
            .map(|(_, hash)| hash)
            .filter(|hash| is_remote(place) && !hash.contains('/'));
        if hash.is_some_and(|hash| Checksum::parse(hash).is_none()) || (hash.is_none() && is_cleartext(place))
        {
            return Err(Failure::Failed(format!(
                "{} could be changed on its way: use https, or end the URL in #sha256=DIGEST",
                shown(place)
            )));
        }
        Ok(Self { places: Some(std::slice::from_ref(place)), hash, is_tls_enough: true, ..Self::default() })
    }
}

impl Source<'_> {
    pub fn read<'a>(&self, state: &'a State) -> Result<Option<Cow<'a, [u8]>>> {
        match &state.content {
            Content::File(body) => Ok(Some(Cow::Borrowed(&body.0))),
            Content::Missing(reason) => Err(Failure::Failed(reason.clone())),
            Content::Tree(_) => Err(Failure::Failed("the source is a directory: use file.recurse".into())),
            Content::None if self.places.is_none() => Ok(None),
            Content::None => {
                let (mut file, mut bytes) = (self.open()?, Vec::new());
                if file.metadata().context("read the source")?.len() > MAX_BYTES {
                    return Err(Failure::Failed(format!(
                        "the source is over {} GiB, and would be held in memory: fetch it with cmd.run",
                        MAX_BYTES >> 30
                    )));
                }
                file.read_to_end(&mut bytes).context("read the source")?;
                Ok(Some(Cow::Owned(bytes)))
            }
        }
    }

    /// The first of the places that can be read, once it has passed its checksum.
    pub fn open(&self) -> Result<File> {
        let mut failure = Failure::Failed("no source is given".into());
        for place in self.places.unwrap_or_default() {
            let is_unchecked = is_remote(place) && self.hash.is_none_or(str::is_empty) && !self.skip_verify;
            if is_unchecked && !self.is_tls_enough {
                return Err(Failure::Failed(
                    "a source at a URL needs source_hash, or skip_verify: True".into(),
                ));
            }
            match open(place, is_unchecked) {
                Ok(mut file) => {
                    if self.checksum(place)?.is_some_and(|checksum| !checksum.matches(&file)) {
                        return Err(Failure::Failed(format!("{} does not match its checksum", shown(place))));
                    }
                    return file.rewind().map(|()| file).context("read the source");
                }
                Err(other) => failure = other,
            }
        }
        Err(failure)
    }

    /// Whether `source_hash` alone shows that these are the bytes, which saves a download.
    pub fn vouches_for(&self, bytes: &[u8]) -> bool {
        let remote = self.places.and_then(<[_]>::first).filter(|place| is_remote(place));
        remote.and_then(|place| self.checksum(place).ok()?).is_some_and(|checksum| checksum.matches(bytes))
    }

    /// The digest that the first place must have, in hexadecimal.
    pub fn digest(&self) -> Result<Option<String>> {
        let Some(place) = self.places.and_then(<[_]>::first) else { return Ok(None) };
        Ok(self.checksum(place)?.map(|checksum| hex::encode(checksum.1)))
    }

    /// `source_hash` is a digest, or the place of a list of them.
    fn checksum(&self, place: &str) -> Result<Option<Checksum>> {
        let Some(hash) = self.hash.filter(|hash| !hash.is_empty() && !self.skip_verify) else {
            return Ok(None);
        };
        let found = if hash.contains('/') {
            let list = io::read_to_string(open(hash, false)?.take(1 << 20)).context("read source_hash")?;
            let name = self.hash_name.unwrap_or(place).rsplit('/').next();
            let is_about = |line: &&str| line.split([' ', '*', '/', '(', ')']).any(|word| Some(word) == name);
            list.lines().find(is_about).unwrap_or(&list).split_whitespace().find_map(Checksum::parse)
        } else {
            Checksum::parse(hash)
        };
        found
            .map(Some)
            .ok_or(Failure::Failed("source_hash must give a SHA-1, -256, -384 or -512 digest".into()))
    }
}

struct Checksum(&'static Algorithm, Vec<u8>);

impl Checksum {
    fn parse(text: &str) -> Option<Self> {
        let bytes = hex::decode(text.rsplit(['=', ':']).next()?.trim()).ok()?;
        let known = [&digest::SHA1_FOR_LEGACY_USE_ONLY, &digest::SHA256, &digest::SHA384, &digest::SHA512];
        Some(Self(known.into_iter().find(|algorithm| algorithm.output_len() == bytes.len())?, bytes))
    }

    fn matches(&self, mut content: impl Read) -> bool {
        let mut sink = Digesting(digest::Context::new(self.0));
        io::copy(&mut content, &mut sink).is_ok() && sink.0.finish().as_ref() == self.1
    }
}

struct Digesting(digest::Context);

impl Write for Digesting {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn is_remote(place: &str) -> bool {
    place.starts_with("http://") || place.starts_with("https://")
}

pub fn is_cleartext(url: &str) -> bool {
    url.split_once("://").is_some_and(|(scheme, _)| ["http", "ftp"].contains(&&*scheme.to_ascii_lowercase()))
}

/// A place without the credentials that a URL may hold.
fn shown(place: &str) -> &str {
    if is_remote(place) {
        place.split(['?', '#']).next().and_then(|url| url.rsplit('@').next()).unwrap_or("")
    } else {
        place
    }
}

/// `https_only` also forbids a redirect to http.
fn open(place: &str, https_only: bool) -> Result<File> {
    if is_remote(place) {
        let mut file = tempfile::tempfile().context("make a temporary file")?;
        let client = reqwest::blocking::Client::builder()
            .timeout(Duration::from_secs(60))
            .https_only(https_only)
            .build();
        client
            .and_then(|client| client.get(place).send()?.error_for_status()?.copy_to(&mut file))
            .map_err(reqwest::Error::without_url)
            .context(format_args!("fetch {}", shown(place)))?;
        return file.rewind().map(|()| file).context("read the download");
    }
    let path = Path::new(place.strip_prefix("file://").unwrap_or(place));
    if !path.is_absolute() {
        return Err(Failure::Failed("a source must be salt://, http://, https:// or a full path".into()));
    }
    if !path.is_file() {
        return Err(Failure::Missing(format!("the source {place} is not a file")));
    }
    File::open(path).context(format_args!("read {place}"))
}
