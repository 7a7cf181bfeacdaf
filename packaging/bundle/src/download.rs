//! Downloads a file and holds it to its published checksum.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
    thread,
    time::Duration,
};

use reqwest::blocking::{Client, Response};
use saltern_model::{Digest, Tally};

use crate::{
    Proxies,
    error::{Doing, Error, Result},
    proxies::mask_passwords,
};

/// The waits before the second and the third try.
const BACKOFF: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];
const MAX_CHECKSUMS: u64 = 1 << 20;

pub struct Downloader(Client);

impl Downloader {
    pub fn new(proxies: &Proxies) -> Result<Self> {
        // A blocking client's time-out is for each read, so a slow link may take as long as it needs.
        let client = Client::builder()
            .user_agent("saltern")
            .connect_timeout(Duration::from_secs(10))
            .timeout(Duration::from_secs(60));
        proxies.configure(client)?.build().map(Self).map_err(|error| {
            Error::Recipe(format!("cannot set up HTTPS ({}): install ca-certificates", innermost(&error)))
        })
    }

    /// Saves `url` as `path`, if it matches what the file at `checksums` says of it.
    pub fn save(&self, url: &str, checksums: &str, path: &Path) -> Result<()> {
        let name = url.rsplit('/').next().unwrap_or(url);
        let listing = self.get(checksums, |body| io::read_to_string(body.take(MAX_CHECKSUMS)))?;
        let published = checksum_for(name, &listing).ok_or_else(|| Error::Download {
            url: mask_passwords(checksums),
            cause: format!("it has no SHA-256 checksum for {name}"),
        })?;

        File::create(path).doing("create", path)?;
        let found = self.get(url, |mut body| {
            let mut file = Tally::new(File::create(path)?);
            io::copy(&mut body, &mut file)?;
            Ok(file.finish().1)
        })?;
        if found != published {
            return Err(Error::Checksum { url: mask_passwords(url), found, published });
        }
        Ok(())
    }

    /// Tries again after anything but the server's refusal.
    fn get<T>(&self, url: &str, read: impl Fn(Response) -> io::Result<T>) -> Result<T> {
        let failure =
            |cause: String| Error::Download { url: mask_passwords(url), cause: mask_passwords(&cause) };
        let mut backoff = BACKOFF.into_iter();
        loop {
            let cause = match self.0.get(url).send().map(|response| (response.status(), response)) {
                Ok((status, response)) if status.is_success() => match read(response) {
                    Ok(value) => return Ok(value),
                    Err(error) => innermost(&error),
                },
                Ok((status, _)) if status.is_server_error() => format!("the server says {status}"),
                Ok((status, _)) => return Err(failure(format!("the server says {status}"))),
                Err(error) => innermost(&error),
            };
            thread::sleep(backoff.next().ok_or_else(|| failure(cause))?);
        }
    }
}

/// Reads a lone digest, as Kubernetes publishes, or `sha256sum` lines, which may be inside a signature.
fn checksum_for(name: &str, listing: &str) -> Option<Digest> {
    listing.parse().ok().or_else(|| {
        listing.lines().find_map(|line| {
            let (digest, path) = line.trim().split_once(char::is_whitespace)?;
            let listed = path.trim_start().trim_start_matches('*').rsplit('/').next()?;
            digest.parse().ok().filter(|_| listed == name)
        })
    })
}

fn innermost(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
