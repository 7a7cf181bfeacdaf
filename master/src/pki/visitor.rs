//! Short-lived credentials for a person. The key is made by whoever asks, and never seen here.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use rcgen::{KeyPair, SigningKey};
use reqwest::Url;
use saltern_api::{Credential, Visitor};
use saltern_model::{
    Role,
    action::cluster::{Issuer, Profile},
    ports,
};
use x509_parser::parse_x509_certificate;
use yasna::{DERWriter, construct_der, models::ObjectIdentifier, parse_der};

use crate::{
    error::{Context, Result, fail, refuse},
    keys::{DAY, Keys, Pair, read},
    ledger::State,
};

/// Kubernetes cannot revoke a certificate.
const LONGEST: Duration = DAY.saturating_mul(7);
const ORGANIZATION: &[u64] = &[2, 5, 4, 10];
const COMMON_NAME: &[u64] = &[2, 5, 4, 3];

pub fn issue(state: &State, visitor: &Visitor) -> Result<Credential> {
    let (server, server_name) = server(state, visitor.server.as_deref())?;
    let certificate = sign(&state.keys, visitor)?;
    let (cluster, ca) = (state.config.name.clone(), state.keys.trusted(Issuer::Kubernetes));
    Ok(Credential { cluster, server, server_name, ca, not_after: read(&certificate)?.not_after, certificate })
}

/// For the audit trail. The fingerprint is what the API's audit log gives as the credential's id.
pub fn describe(visitor: &Visitor, credential: &Credential) -> Result<String> {
    Ok(format!(
        "kubeconfig for {:?} in {:?}, for {}, X509SHA256={}",
        visitor.user,
        visitor.groups,
        humantime::format_duration(Duration::from_secs(visitor.ttl_seconds)),
        read(&credential.certificate)?.fingerprint()
    ))
}

pub(super) fn sign(keys: &Keys, visitor: &Visitor) -> Result<String> {
    let Visitor { user, groups, ttl_seconds, public_key, .. } = visitor;
    let is_unfit =
        |name: &&String| name.is_empty() || name.trim() != *name || name.chars().any(char::is_control);
    if let Some(name) = groups.iter().chain([user]).find(is_unfit) {
        refuse!(
            "{name:?} cannot name a user or a group: give text with no control character and no space at its ends"
        );
    }
    if user.starts_with("system:") {
        refuse!("users that begin with `system:` are Kubernetes' own components: choose another name");
    }
    if !(60..=LONGEST.as_secs()).contains(ttl_seconds) {
        refuse!("give a --ttl from 1m to 7d: Kubernetes cannot revoke a certificate");
    }
    let profile = Profile::client("visitor", Issuer::Kubernetes, user, "");
    let draft = keys.sign(&profile, public_key, Duration::from_secs(*ttl_seconds))?;
    let subject = construct_der(|writer| {
        writer.write_sequence(|names| {
            groups.iter().for_each(|group| write_attribute(names.next(), ORGANIZATION, group));
            write_attribute(names.next(), COMMON_NAME, user);
        });
    });
    with_subject(read(&draft)?.der(), &subject, &keys.kubernetes)
}

fn write_attribute(writer: DERWriter, kind: &[u64], text: &str) {
    writer.write_set(|set| {
        set.next().write_sequence(|attribute| {
            attribute.next().write_oid(&ObjectIdentifier::from_slice(kind));
            attribute.next().write_utf8_string(text);
        });
    });
}

/// Signs `draft` again under another subject. Each group is an organization, and rcgen writes only one.
fn with_subject(draft: &[u8], subject: &[u8], ca: &Pair) -> Result<String> {
    const SUBJECT: usize = 5;
    const ALGORITHM: usize = 2;
    let (_, draft) = parse_x509_certificate(draft).context("read a certificate")?;
    let fields =
        parse_der(draft.tbs_certificate.as_ref(), |body| body.collect_sequence_of(|field| field.read_der()));
    let mut fields = fields.context("read a certificate")?;
    fields[SUBJECT] = subject.to_vec();
    let body = construct_der(|body| {
        body.write_sequence(|body| fields.iter().for_each(|field| body.next().write_der(field)))
    });
    let signature = KeyPair::from_pem(ca.key.expose())?.sign(&body)?;
    let der = construct_der(|writer| {
        writer.write_sequence(|certificate| {
            certificate.next().write_der(&body);
            certificate.next().write_der(&fields[ALGORITHM]);
            certificate.next().write_bitvec_bytes(&signature, signature.len() * 8);
        });
    });
    let lines = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    Ok(pem::encode_config(&pem::Pem::new("CERTIFICATE", der), lines))
}

fn server(state: &State, given: Option<&str>) -> Result<(String, Option<String>)> {
    let api = &state.config.api;
    let own = state.with_role(Role::ControlPlane).flat_map(|(_, entry)| &entry.addresses);
    let addresses: Vec<IpAddr> = api.vips.iter().chain(own).copied().collect();
    let endpoint = api.endpoint.as_ref().map(|endpoint| format!("https://{endpoint}"));
    let Some(given) = given.or(endpoint.as_deref()) else {
        return match (&api.name, addresses.first()) {
            (Some(name), _) => Ok((format!("https://{name}:{}", ports::API), None)),
            (None, Some(address)) => Ok((format!("https://{}", SocketAddr::new(*address, ports::API)), None)),
            (None, None) => fail!("no node has the control-plane role yet: join one first"),
        };
    };
    let url = Url::parse(given).ok().filter(|url| url.scheme() == "https");
    let Some(host) = url.as_ref().and_then(Url::host_str).map(|host| host.trim_matches(['[', ']'])) else {
        refuse!("{given:?} is no server: give a URL such as https://api.example:6443");
    };
    let is_certified = api.name.as_deref().into_iter().chain(api.other_names()).any(|name| name == host)
        || host.parse().is_ok_and(|address| addresses.contains(&address));
    Ok((given.into(), (!is_certified).then(|| "kubernetes".into())))
}
