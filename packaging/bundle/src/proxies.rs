//! The proxies that downloads go through, and keeping their passwords out of messages.

use std::{env, process::Command};

use reqwest::{NoProxy, Proxy, blocking::ClientBuilder};
use saltern_model::MASK;

use crate::error::{Error, Result};

/// It has no `Debug`, as a proxy's URL may hold a password.
#[derive(Clone, Default)]
pub struct Proxies {
    pub http: Option<String>,
    pub https: Option<String>,
    pub no_proxy: Vec<String>,
}

impl Proxies {
    /// Fills in from the usual variables what the config leaves open.
    pub fn or_environment(mut self) -> Self {
        let variable = |name: &str| {
            let mut spellings = [name.to_owned(), name.to_uppercase()].into_iter();
            spellings.find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()))
        };
        self.http = self.http.or_else(|| variable("http_proxy")).or_else(|| variable("all_proxy"));
        self.https = self.https.or_else(|| variable("https_proxy")).or_else(|| variable("all_proxy"));
        self.no_proxy.extend(variable("no_proxy"));
        self
    }

    pub(crate) fn configure(&self, client: ClientBuilder) -> Result<ClientBuilder> {
        let mut client = client.no_proxy();
        let http = self.http.as_deref().map(|url| ("http", Proxy::http(url)));
        let https = self.https.as_deref().map(|url| ("https", Proxy::https(url)));
        for (scheme, proxy) in http.into_iter().chain(https) {
            let proxy = proxy.map_err(|_| {
                Error::Recipe(format!("the {scheme} proxy is not a URL: write it as http://HOST:PORT"))
            })?;
            client = client.proxy(proxy.no_proxy(NoProxy::from_string(&self.exclusions())));
        }
        Ok(client)
    }

    pub fn pass_to(&self, command: &mut Command) {
        let exclusions = Some(self.exclusions());
        let variables = [("http_proxy", &self.http), ("https_proxy", &self.https), ("no_proxy", &exclusions)];
        for (name, value) in variables {
            if let Some(value) = value {
                command.env(name, value).env(name.to_uppercase(), value);
            }
        }
    }

    fn exclusions(&self) -> String {
        let listed = self.no_proxy.iter().map(String::as_str);
        ["localhost", "127.0.0.1", "::1"].into_iter().chain(listed).collect::<Vec<_>>().join(",")
    }
}

/// `text` with the password of every URL in it masked.
pub fn mask_passwords(text: &str) -> String {
    let mask = |word: &str| {
        let (scheme, rest) = word.split_once("://")?;
        let (credentials, host) = rest.rsplit_once('@')?;
        let (user, _) = credentials.split_once(':')?;
        Some(format!("{scheme}://{user}:{MASK}@{host}"))
    };
    text.split_inclusive(char::is_whitespace)
        .map(|word| mask(word).unwrap_or_else(|| word.to_owned()))
        .collect()
}
