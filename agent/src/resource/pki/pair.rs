use saltern_model::{Changes, action::cluster::PkiCertificate};

use super::{Current, Leaf, delete, issued, misowned, owned_by, put, read};
use crate::{
    error::Result,
    host::{Host, WriteAccess},
    resource::Resource,
};

fn held(pair: &PkiCertificate) -> Leaf {
    Leaf { certificate: read(&pair.name), key: read(&pair.key) }
}

impl Resource for Current<PkiCertificate> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        let wanted = &self.wanted;
        let mut changes =
            held(wanted).fault(&wanted.profile, &wanted.ca, self.triggered).map(issued).unwrap_or_default();
        changes.extend(misowned(&wanted.name, owned_by(&wanted.user, 0o644)));
        changes.extend(misowned(&wanted.key, owned_by(&wanted.user, 0o600)));
        Ok(changes)
    }

    fn apply(&self, _: &Host, writer: &WriteAccess, found: Changes) -> Result<Changes> {
        let wanted = &self.wanted;
        let mut leaf = held(wanted);
        if leaf.fault(&wanted.profile, &wanted.ca, self.triggered).is_some() {
            leaf = leaf.renewed(&wanted.profile, writer)?;
        }
        put(writer, &wanted.key, &leaf.key, owned_by(&wanted.user, 0o600))?;
        put(writer, &wanted.name, &leaf.certificate, owned_by(&wanted.user, 0o644))?;
        Ok(found)
    }

    fn remove(&self, _: &Host, _: &WriteAccess) -> Result<Changes> {
        let wanted = &self.wanted;
        delete(&[&wanted.key, &wanted.name])
    }
}
