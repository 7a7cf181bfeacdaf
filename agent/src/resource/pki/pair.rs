use saltern_model::{Changes, action::cluster::PkiCertificate};

use super::{Leaf, delete, issued, misowned, owned_by, put, read};
use crate::{
    host::{Hands, Host},
    resource::{Resource, Result},
};

fn held(pair: &PkiCertificate) -> Leaf {
    Leaf { certificate: read(&pair.name), key: read(&pair.key) }
}

impl Resource for PkiCertificate {
    fn observe(&self, _: &Host) -> Result<Changes> {
        let mut changes = held(self).fault(&self.profile, &self.ca).map(issued).unwrap_or_default();
        changes.extend(misowned(&self.name, owned_by(&self.user, 0o644)));
        changes.extend(misowned(&self.key, owned_by(&self.user, 0o600)));
        Ok(changes)
    }

    fn apply(&self, _: &Host, hands: &Hands, found: Changes) -> Result<Changes> {
        let mut leaf = held(self);
        if leaf.fault(&self.profile, &self.ca).is_some() {
            leaf = leaf.renewed(&self.profile, hands)?;
        }
        put(hands, &self.key, &leaf.key, owned_by(&self.user, 0o600))?;
        put(hands, &self.name, &leaf.certificate, owned_by(&self.user, 0o644))?;
        Ok(found)
    }

    fn remove(&self, _: &Host, _: &Hands) -> Result<Changes> {
        delete(&[&self.key, &self.name])
    }
}
