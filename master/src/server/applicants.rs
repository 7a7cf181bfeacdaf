//! The machines that ask to enroll without a token.

use std::{collections::BTreeMap, sync::Mutex};

use saltern_api::Applicant;
use saltern_model::{Digest, NodeName};
use saltern_wire::now;

use crate::{
    error::{Result, fail, refuse},
    lock,
};

const MAX_APPLICANTS: usize = 256;
/// An applicant asks again every few seconds, and is forgotten once it has stopped for this long.
const APPLICANT_PATIENCE_SECONDS: i64 = 600;

/// By the digest of each one's key.
#[derive(Default)]
pub struct Applicants(Mutex<BTreeMap<Digest, Applicant>>);

impl Applicants {
    pub fn list(&self) -> Vec<Applicant> {
        let mut applicants = lock(&self.0);
        applicants.retain(|_, applicant| applicant.asked_at + APPLICANT_PATIENCE_SECONDS > now());
        applicants.values().cloned().collect()
    }

    /// The one machine that asks to be `name`, and whose key's digest begins with `fingerprint`.
    pub fn find(&self, name: &NodeName, fingerprint: Option<&str>) -> Result<Applicant> {
        let prefix = fingerprint.unwrap_or("").to_lowercase();
        if fingerprint.is_some() && prefix.len() < Applicant::WORKER_DIGITS {
            refuse!(
                "a fingerprint needs at least {} digits: give all that the machine printed",
                Applicant::WORKER_DIGITS
            );
        }
        let is_meant = |applicant: &Applicant| {
            applicant.name == *name && applicant.fingerprint.to_string().starts_with(&prefix)
        };
        match &self.list().into_iter().filter(is_meant).collect::<Vec<_>>()[..] {
            [] => refuse!(
                "no such machine is asking to join as {name}: `saltern node pending` lists those that are"
            ),
            [only] => Ok(only.clone()),
            _ => refuse!(
                "several machines ask to be {name}: add --fingerprint with what the right one printed"
            ),
        }
    }

    pub fn remove(&self, key: Digest) {
        lock(&self.0).remove(&key);
    }

    pub fn add(&self, applicant: Applicant) -> Result<()> {
        let waiting = self.list();
        if waiting.len() >= MAX_APPLICANTS
            && !waiting.iter().any(|other| other.fingerprint == applicant.fingerprint)
        {
            fail!(
                "{MAX_APPLICANTS} machines are already waiting to be accepted: accept those first, or use a token"
            );
        }
        lock(&self.0).insert(applicant.fingerprint, applicant);
        Ok(())
    }
}
