//! What masters ask of the one that serves. No other node may.

use saltern_api::Call;
use saltern_model::Digest;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PeerRequest {
    /// Answered by a [`MasterStatus`](crate::store::decide::MasterStatus).
    #[serde(rename = "standing")]
    Status,
    /// Answered by a length, and that many bytes of a packed [`FirstCopy`](crate::store::replicated::FirstCopy).
    FirstCopy,
    /// What keeps a standby from being ready, if anything. Answered by the ids of the bundles to have.
    Report(Option<String>),
    /// Answered by a length, and that many bytes.
    Bundle(Digest),
    /// Likewise, a file of an added image.
    ImageFile(Digest),
    /// Answered as on the admin socket.
    Admin(Box<Call>),
}
