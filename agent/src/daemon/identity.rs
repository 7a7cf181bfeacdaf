//! Keeping the certificate that this node shows the master in date. Its key never changes.

use quinn::Connection;
use saltern_wire::{
    certificate::Certificate,
    now,
    protocol::{IDENTITY_PROFILE, Request},
    quic,
};

use super::Daemon;
use crate::{
    enroll,
    error::{Failure, Result},
    home::{Document, Enrollment},
};

impl Daemon {
    /// A connection made with an identity that is out of date is good for renewing it and no more.
    /// The master is always asked, since its clock is the one that counts.
    pub(super) async fn connect(&self) -> Result<Connection> {
        let connection = enroll::connect(&self.home).await?;
        if !self.show_identity(&connection).await? {
            return Ok(connection);
        }
        connection.close(0u32.into(), b"the identity is renewed");
        enroll::connect(&self.home).await
    }

    pub(super) async fn renew_identity_if_due(&self, connection: &Connection) -> Result<()> {
        if self.held_identity()?.is_due(now()) {
            self.show_identity(connection).await?;
        }
        Ok(())
    }

    /// Whether it is due or not.
    pub(super) async fn renew_identity(&self, connection: &Connection) -> Result<()> {
        let public_key = self.held_identity()?.public_key;
        let request = Request::Sign { profile: IDENTITY_PROFILE.into(), public_key };
        self.keep_identity(quic::ask(connection, &request).await?)
    }

    /// Whether the master answered with a new one.
    async fn show_identity(&self, connection: &Connection) -> Result<bool> {
        let certificate = enroll::identity(&self.home)?.0.certificate;
        match quic::ask(connection, &Request::Identity { certificate }).await? {
            Some(renewed) => self.keep_identity(renewed).map(|()| true),
            None => Ok(false),
        }
    }

    fn held_identity(&self) -> Result<Certificate> {
        Certificate::from_pem(enroll::identity(&self.home)?.0.certificate.as_bytes()).ok_or_else(|| {
            Failure::Failed(format!("{} is damaged: {}", Enrollment::FILE, Enrollment::REMEDY))
        })
    }

    fn keep_identity(&self, certificate: String) -> Result<()> {
        self.home.write(&Enrollment { certificate, ..enroll::identity(&self.home)?.0 })
    }
}
