//! Certificates for keys. They depend on nothing but the keys and names in them.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyUsagePurpose, PublicKeyData, SignatureAlgorithm,
};
use rustls::pki_types::{CertificateDer, TrustAnchor};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;

use crate::{PublicKey, SecretKey};

/// What precedes an ed25519 key in a SubjectPublicKeyInfo, by RFC 8410.
const KEY_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

/// A secret key, with the certificates that it is shown with.
#[derive(Clone)]
pub struct Identity(pub(super) Arc<CertifiedKey>);

impl Identity {
    /// A key that only certifies itself.
    pub fn bare(key: &SecretKey) -> Self {
        Self::new(key, vec![sign(&named("Restante key"), key, &named("Restante key"), key)])
    }

    /// A repository at `hosts`, certified by the last of `cluster_keys`. Each of those is certified
    /// by the one before it, so that a client with an earlier pin still gets in.
    pub fn certified(key: &SecretKey, hosts: &[String], cluster_keys: &[SecretKey]) -> Self {
        let Some(newest) = cluster_keys.last() else { return Self::bare(key) };
        let mut leaf = named("Restante repository");
        let names = hosts.iter().filter_map(|host| CertificateParams::new([host.clone()]).ok());
        leaf.subject_alt_names = names.flat_map(|params| params.subject_alt_names).collect();
        leaf.is_ca = IsCa::ExplicitNoCa;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let mut chain = vec![sign(&leaf, key, &authority(newest), newest)];
        for (at, key) in cluster_keys.iter().enumerate().rev() {
            let earlier = &cluster_keys[at.saturating_sub(1)];
            chain.push(sign(&authority(key), key, &authority(earlier), earlier));
        }
        Self::new(key, chain)
    }

    fn new(key: &SecretKey, chain: Vec<CertificateDer<'static>>) -> Self {
        let signer = rustls::crypto::ring::sign::any_eddsa_type(&key.to_pkcs8().into());
        Self(Arc::new(CertifiedKey::new(chain, signer.expect("any seed is an ed25519 key"))))
    }
}

/// The root certificate, in DER, by which a stock client trusts a cluster.
pub fn pin_certificate(cluster_key: &SecretKey) -> Vec<u8> {
    let root = authority(cluster_key);
    sign(&root, cluster_key, &root, cluster_key).to_vec()
}

/// What a verifier needs of that certificate.
pub(super) fn anchor(pin: &PublicKey) -> TrustAnchor<'static> {
    let name = authority_name(pin);
    let length = name.len() as u8;
    let common_name = [0x31, length + 9, 0x30, length + 7, 0x06, 0x03, 0x55, 0x04, 0x03, 0x0c, length];
    TrustAnchor {
        subject: [&common_name, name.as_bytes()].concat().into(),
        subject_public_key_info: [&KEY_PREFIX[2..], pin.as_bytes()].concat().into(),
        name_constraints: None,
    }
}

pub(super) fn key_of(certificate: &CertificateDer<'_>) -> Option<PublicKey> {
    let info = ParsedCertificate::try_from(certificate).ok()?.subject_public_key_info();
    PublicKey::from_bytes(info.strip_prefix(KEY_PREFIX)?.try_into().ok()?).ok()
}

fn authority_name(pin: &PublicKey) -> String {
    format!("Restante cluster {pin}")
}

fn authority(cluster_key: &SecretKey) -> CertificateParams {
    let mut params = named(&authority_name(&cluster_key.public()));
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.use_authority_key_identifier_extension = true;
    params
}

fn sign(
    subject: &CertificateParams,
    key: &SecretKey,
    issuer: &CertificateParams,
    issuer_key: &SecretKey,
) -> CertificateDer<'static> {
    let issuer = Issuer::from_params(issuer, Pair(issuer_key, issuer_key.public()));
    subject.signed_by(&Pair(key, key.public()), &issuer).expect("these fields always encode").into()
}

struct Pair<'a>(&'a SecretKey, PublicKey);

impl PublicKeyData for Pair<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.1.as_bytes()
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_ED25519
    }
}

impl rcgen::SigningKey for Pair<'_> {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        Ok(self.0.sign(message).to_bytes().into())
    }
}
