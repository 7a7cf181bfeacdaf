//! A folder in a bucket of S3-compatible storage.

use std::{path::Path, sync::Arc, time::Duration};

use futures::TryStreamExt;
use object_store::{
    Certificate, ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig, aws::AmazonS3Builder,
    buffered::BufWriter, path::Path as Key,
};
use saltern_bundle::Proxies;
use saltern_model::Secret;
use saltern_pillar::config::S3;
use tokio::io::AsyncWriteExt;

use crate::{
    Error,
    error::{Context, Result, refuse},
};

/// A slow link may take any time over a part, but not be silent for this long.
const SILENCE: Duration = Duration::from_secs(120);

pub struct Bucket {
    store: Arc<dyn ObjectStore>,
    settings: S3,
    login: String,
}

impl Bucket {
    /// Without a login in `settings`, it comes from the `AWS_` variables. No metadata service is ever asked.
    pub fn open(settings: &S3, proxies: &Proxies, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let of_environment =
            || variable("AWS_ACCESS_KEY_ID").zip(variable("AWS_SECRET_ACCESS_KEY").map(Secret::new));
        let Some((id, secret)) = settings.login.clone().or_else(of_environment) else {
            refuse!(
                "there is no login for S3: give accessKeyId and secretAccessKey in backup.s3, or set \
                 AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            );
        };
        let is_plain = settings.endpoint.as_ref().is_some_and(|url| url.starts_with("http:"));
        let mut options =
            ClientOptions::new().with_allow_http(is_plain).with_timeout_disabled().with_read_timeout(SILENCE);
        for pem in settings.ca.iter() {
            let certificates = Certificate::from_pem_bundle(pem.as_bytes()).context("read backup.s3.ca")?;
            options = certificates.into_iter().fold(options, ClientOptions::with_root_certificate);
        }
        if let Some(proxy) = if is_plain { &proxies.http } else { &proxies.https } {
            options = options.with_proxy_url(proxy).with_proxy_excludes(proxies.no_proxy.join(","));
        }
        let retry =
            RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(20), ..RetryConfig::default() };
        let mut builder = AmazonS3Builder::new()
            .with_client_options(options)
            .with_retry(retry)
            .with_bucket_name(&settings.bucket)
            .with_access_key_id(&id)
            .with_secret_access_key(secret.expose())
            // Not every server has the call that deletes several.
            .with_disable_bulk_delete(true);
        if let Some(token) = variable("AWS_SESSION_TOKEN").filter(|_| settings.login.is_none()) {
            builder = builder.with_token(token);
        }
        if let Some(endpoint) = &settings.endpoint {
            builder = builder.with_endpoint(endpoint);
        }
        if let Some(region) = settings.region.clone().or_else(|| variable("AWS_REGION")) {
            builder = builder.with_region(region);
        }
        Ok(Self {
            store: Arc::new(builder.build().context("set up S3")?),
            settings: settings.clone(),
            login: id,
        })
    }

    pub fn url(&self, name: &str) -> String {
        format!("s3://{}/{}{name}", self.settings.bucket, self.settings.prefix)
    }

    /// The names of the objects right in the folder.
    pub async fn list(&self) -> Result<Vec<String>> {
        let listed = self.store.list_with_delimiter(Some(&self.key("")?)).await;
        let objects = listed.map_err(|error| self.explain("list", "", &error))?.objects;
        Ok(objects.iter().filter_map(|object| object.location.filename().map(Into::into)).collect())
    }

    /// The object appears whole or not at all.
    pub async fn upload(&self, name: &str, path: &Path) -> Result<()> {
        let mut file = tokio::fs::File::open(path).await.context(format_args!("read {}", path.display()))?;
        let mut writer = BufWriter::new(self.store.clone(), self.key(name)?).with_max_concurrency(2);
        if let Err(error) = tokio::io::copy(&mut file, &mut writer).await {
            // Parts that stay are for the bucket's own rules to clear away.
            let _ = writer.abort().await;
            return Err(self.explain("write", name, &error));
        }
        writer.shutdown().await.map_err(|error| self.explain("write", name, &error))
    }

    pub async fn download(&self, name: &str, to: &Path) -> Result<()> {
        let failed = |error| self.explain("read", name, &error);
        let object = self.store.get(&self.key(name)?).await.map_err(failed)?;
        let doing = &format!("write {}", to.display());
        let mut file = tokio::fs::File::create(to).await.context(doing)?;
        saltern_bundle::require_room(to, object.meta.size).context(doing)?;
        let mut chunks = object.into_stream();
        while let Some(chunk) = chunks.try_next().await.map_err(failed)? {
            file.write_all(&chunk).await.context(doing)?;
        }
        file.flush().await.context(doing)
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        self.store.delete(&self.key(name)?).await.map_err(|error| self.explain("delete", name, &error))
    }

    fn key(&self, name: &str) -> Result<Key> {
        Key::parse(format!("{}{name}", self.settings.prefix)).context("name an object")
    }

    fn explain(&self, verb: &str, name: &str, error: &(dyn std::error::Error + 'static)) -> Error {
        let server = self.settings.endpoint.as_deref().unwrap_or("Amazon S3");
        let said = error.to_string();
        let code =
            said.split_once("<Code>").and_then(|(_, rest)| rest.split_once("</Code>")).map(|(code, _)| code);
        let cause = match code {
            Some("NoSuchBucket") => "there is no such bucket: create it, or correct its name".into(),
            Some("NoSuchKey") => "there is no such object".into(),
            Some("InvalidAccessKeyId") => {
                format!("the server does not know the key {}: correct it", self.login)
            }
            Some("SignatureDoesNotMatch") => {
                format!("the secret of the key {} is wrong: correct it", self.login)
            }
            Some("AccessDenied") => format!("the key {} is not allowed to: give it that right", self.login),
            Some("RequestTimeTooSkewed") => {
                "this host's clock and the server's differ: set the wrong one".into()
            }
            Some("AuthorizationHeaderMalformed" | "PermanentRedirect") => {
                "the region is wrong: correct it".into()
            }
            Some(code) => format!("the server answered {code:.100}"),
            None => format!(
                "{:.300}: check the endpoint, and that the server is up",
                saltern_wire::https::cause(error)
            ),
        };
        Error::Failed(format!("cannot {verb} {} at {server}: {cause}", self.url(name)))
    }
}
