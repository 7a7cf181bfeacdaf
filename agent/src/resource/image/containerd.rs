//! What `ctr images check` finds, through containerd's own API. `ctr` spends most of its time starting.

use std::{collections::BTreeMap, error::Error, path::Path, time::Duration};

use bytes::Bytes;
use h2::client::SendRequest;
use prost::Message;
use saltern_model::Digest;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::net::UnixStream;

pub const SOCKET: &str = "/run/containerd/containerd.sock";
const TIMEOUT: Duration = Duration::from_secs(2);
/// containerd's default, which saltern's config keeps.
const SNAPSHOTTER: &str = "overlayfs";
/// A gRPC message begins with a flag and its length.
const PREFIX: usize = 5;

type Answer<T> = Result<T, Box<dyn Error>>;

/// An image's name, and labels that it must have.
pub type Wanted<'a> = (&'a str, Vec<(&'a str, String)>);

/// Succeeds if each image has its labels and all its content, and is unpacked. Call it off the runtime.
pub fn confirm(socket: &Path, images: &[Wanted]) -> Answer<()> {
    let confirming = async {
        let (client, connection) = h2::client::handshake(UnixStream::connect(socket).await?).await?;
        tokio::spawn(connection);
        let client = Client(client);
        futures::future::try_join_all(images.iter().map(|image| client.confirm(image))).await.map(drop)
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async { tokio::time::timeout(TIMEOUT, confirming).await? })
}

struct Client(SendRequest<Bytes>);

impl Client {
    async fn confirm(&self, (name, labels): &Wanted<'_>) -> Answer<()> {
        let found = self.call::<Found>("images.v1.Images/Get", GetImage { name: (*name).into() }).await?;
        let image = found.into_iter().find_map(|it| it.image).unwrap_or_default();
        if !labels.iter().all(|(key, value)| image.labels.get(*key) == Some(value)) {
            return Err("it lacks a label".into());
        }
        let mut manifest: Manifest = self.document(&image.target.unwrap_or_default().digest).await?;
        // An index with several is left to `ctr`, which knows how to choose a platform.
        if let [only] = &manifest.manifests[..] {
            manifest = self.document(&only.digest).await?;
        }
        let config: Config =
            self.document(&manifest.config.ok_or("it has no single manifest")?.digest).await?;
        for layer in &manifest.layers {
            self.read(&layer.digest, 1).await?;
        }
        let key = chain_id(config.rootfs.diff_ids).ok_or("it has no layers")?;
        let snapshot = StatSnapshot { snapshotter: SNAPSHOTTER.into(), key };
        self.call::<()>("snapshots.v1.Snapshots/Stat", snapshot).await.map(drop)
    }

    async fn document<T: DeserializeOwned>(&self, digest: &str) -> Answer<T> {
        Ok(serde_json::from_slice(&self.read(digest, 0).await?)?)
    }

    /// A size of 0 reads it all.
    async fn read(&self, digest: &str, size: i64) -> Answer<Vec<u8>> {
        let parts =
            self.call::<Content>("content.v1.Content/Read", ReadContent { digest: digest.into(), size });
        Ok(parts.await?.into_iter().flat_map(|part| part.data).collect())
    }

    async fn call<T: Message + Default>(&self, method: &str, message: impl Message) -> Answer<Vec<T>> {
        let request = http::Request::post(format!("http://localhost/containerd.services.{method}"))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .header("containerd-namespace", "k8s.io");
        let (response, mut sending) = self.0.clone().ready().await?.send_request(request.body(())?, false)?;
        let length = u32::try_from(message.encoded_len())?.to_be_bytes();
        sending.send_data([&[0][..], &length, &message.encode_to_vec()].concat().into(), true)?;
        let (mut body, mut bytes) = (response.await?.into_body(), Vec::new());
        while let Some(chunk) = body.data().await.transpose()? {
            body.flow_control().release_capacity(chunk.len())?;
            bytes.extend_from_slice(&chunk);
        }
        if body.trailers().await?.is_none_or(|it| it.get("grpc-status").is_none_or(|status| status != "0")) {
            return Err(format!("{method} failed").into());
        }
        let (mut rest, mut messages) = (&bytes[..], Vec::new());
        while let Some((&[_, length @ ..], after)) = rest.split_first_chunk::<PREFIX>() {
            let (message, after) =
                after.split_at_checked(u32::from_be_bytes(length) as usize).ok_or("cut short")?;
            messages.push(T::decode(message)?);
            rest = after;
        }
        Ok(messages)
    }
}

/// The name of the snapshot with all these layers, as the OCI image specification defines it.
fn chain_id(diff_ids: Vec<String>) -> Option<String> {
    diff_ids.into_iter().reduce(|below, layer| format!("sha256:{}", Digest::of(format!("{below} {layer}"))))
}

/// Or an index.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Manifest {
    manifests: Vec<Descriptor>,
    config: Option<Descriptor>,
    layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
struct Config {
    rootfs: RootFs,
}

#[derive(Deserialize)]
struct RootFs {
    diff_ids: Vec<String>,
}

#[derive(Message, Deserialize)]
struct Descriptor {
    #[prost(string, tag = "2")]
    digest: String,
}

#[derive(Message)]
struct GetImage {
    #[prost(string, tag = "1")]
    name: String,
}

#[derive(Message)]
struct Found {
    #[prost(message, optional, tag = "1")]
    image: Option<Image>,
}

#[derive(Message)]
struct Image {
    #[prost(btree_map = "string, string", tag = "2")]
    labels: BTreeMap<String, String>,
    #[prost(message, optional, tag = "3")]
    target: Option<Descriptor>,
}

#[derive(Message)]
struct ReadContent {
    #[prost(string, tag = "1")]
    digest: String,
    #[prost(int64, tag = "3")]
    size: i64,
}

#[derive(Message)]
struct Content {
    #[prost(bytes = "vec", tag = "2")]
    data: Vec<u8>,
}

#[derive(Message)]
struct StatSnapshot {
    #[prost(string, tag = "1")]
    snapshotter: String,
    #[prost(string, tag = "2")]
    key: String,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// What a containerd with one image of two layers answers.
    fn answer(method: &str, request: &[u8], lacking: &str) -> Option<Vec<u8>> {
        let first_field = GetImage::decode(request).unwrap().name;
        let content = |data: serde_json::Value| Content { data: data.to_string().into() }.encode_to_vec();
        let snapshot = || StatSnapshot::decode(request).unwrap().key;
        Some(match (method, first_field.as_str()) {
            (_, name) if name == lacking => return None,
            ("Get", "app:1") => {
                let target = Some(Descriptor { digest: "index".into() });
                Found { image: Some(Image { labels: [("pin".into(), "yes".into())].into(), target }) }
                    .encode_to_vec()
            }
            ("Read", "index") => content(json!({"manifests": [{"digest": "manifest"}]})),
            ("Read", "manifest") => content(
                json!({"config": {"digest": "config"}, "layers": [{"digest": "base"}, {"digest": "top"}]}),
            ),
            ("Read", "config") => content(json!({"rootfs": {"diff_ids": ["a", "b"]}})),
            ("Read", "base" | "top") => content(json!(0)),
            ("Stat", "overlayfs") if snapshot() == format!("sha256:{}", Digest::of("a b")) => Vec::new(),
            _ => return None,
        })
    }

    async fn is_confirmed(pin: &'static str, lacking: &'static str) -> bool {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("socket");
        let listener = tokio::net::UnixListener::bind(&socket).unwrap();
        tokio::spawn(async move {
            let mut connection = h2::server::handshake(listener.accept().await.unwrap().0).await.unwrap();
            while let Some(Ok((mut request, mut respond))) = connection.accept().await {
                tokio::spawn(async move {
                    let body = request.body_mut().data().await.unwrap().unwrap();
                    let found =
                        answer(request.uri().path().rsplit('/').next().unwrap(), &body[PREFIX..], lacking);
                    let mut sending = respond.send_response(http::Response::new(()), false).unwrap();
                    let status = if found.is_some() { "0" } else { "5" };
                    if let Some(it) = found {
                        let frame = [&[0][..], &(it.len() as u32).to_be_bytes(), &it].concat();
                        sending.send_data(frame.into(), false).unwrap();
                    }
                    let trailer = ("grpc-status".parse().unwrap(), status.parse().unwrap());
                    sending.send_trailers([trailer].into_iter().collect()).unwrap();
                });
            }
        });
        let confirming = move || confirm(&socket, &[("app:1", vec![("pin", pin.into())])]).is_ok();
        tokio::task::spawn_blocking(confirming).await.unwrap()
    }

    #[tokio::test]
    async fn an_image_is_confirmed_only_with_its_labels_all_its_content_and_its_snapshot() {
        assert!(is_confirmed("yes", "").await);
        assert!(!is_confirmed("no", "").await);
        for lacking in ["app:1", "index", "manifest", "config", "base", "top", "overlayfs"] {
            assert!(!is_confirmed("yes", lacking).await, "{lacking}");
        }
    }
}
