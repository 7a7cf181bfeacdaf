//! How the master reaches Kubernetes, Helm, etcd, agents and DNS.

pub mod agents;
pub mod connections;
pub mod dns;
pub mod etcd;
pub mod helm;
pub mod kube;
pub mod lookup;

pub use crate::probe::Probe;
pub mod s3;
