//! What a handshake checks: that the other end holds its key and, with a pin, who certifies it.

use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, PeerIncompatible, RootCertStore,
    SignatureScheme,
};

use super::certificate::{anchor, key_of};
use crate::PublicKey;

/// A time at which all our certificates are valid. A device with a wrong clock can connect too.
const ALWAYS: Duration = Duration::from_secs(1_000_000_000);

#[derive(Debug)]
pub(super) struct Verifier {
    /// Without one, any ed25519 key passes, and the caller must judge it afterwards.
    pub pin: Option<PublicKey>,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn check(&self, leaf: &CertificateDer<'_>, rest: &[CertificateDer<'_>]) -> Result<(), Error> {
        key_of(leaf).ok_or(CertificateError::BadEncoding)?;
        let Some(pin) = &self.pin else { return Ok(()) };
        if rest.is_empty() {
            return Err(CertificateError::ApplicationVerificationFailure.into());
        }
        let (leaf, roots) = (ParsedCertificate::try_from(leaf)?, RootCertStore { roots: vec![anchor(pin)] });
        let time = UnixTime::since_unix_epoch(ALWAYS);
        verify_server_cert_signed_by_trust_anchor(&leaf, &roots, rest, time, self.algorithms.all)
    }
}

/// The methods that both traits have.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, certificate, signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }
    };
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(leaf, rest).map(|()| ServerCertVerified::assertion())
    }

    signature_checks!();
}

impl ClientCertVerifier for Verifier {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(leaf, rest).map(|()| ClientCertVerified::assertion())
    }

    signature_checks!();
}
