//! The one TLS profile: version 1.3, Ed25519 at both ends, a named protocol, no resumption and no
//! clock.

use std::sync::Arc;
use std::time::Duration;

use enclave_query_protocol::PublicKey;
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, NoServerSessionStorage, ParsedCertificate, ResolvesServerCert};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::time_provider::TimeProvider;
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, CommonState, DigitallySignedStruct, DistinguishedName, Error,
    PeerIncompatible, ServerConfig, SignatureScheme,
};

/// What a SubjectPublicKeyInfo has before the 32 bytes of an Ed25519 key (RFC 8410).
const ED25519_PREFIX: [u8; 12] = [
    0x30, 0x2a, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x03, 0x21, 0x00,
];

/// The name to connect with. Peers are known by their keys, so it is neither sent nor checked.
pub fn server_name() -> ServerName<'static> {
    ServerName::try_from("enclave-query.invalid").expect("a valid DNS name")
}

/// The key that the peer has proved it holds. There is none until the handshake has ended.
pub fn peer_key(connection: &CommonState) -> Option<PublicKey> {
    key_of(peer_certificate(connection)?).ok()
}

/// The certificate whose key the peer has proved it holds. There is none until the handshake has
/// ended, or if it agreed on no protocol.
pub fn peer_certificate(connection: &CommonState) -> Option<&CertificateDer<'static>> {
    let agreed = !connection.is_handshaking() && connection.alpn_protocol().is_some();
    connection.peer_certificates().filter(|_| agreed)?.first()
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it is what builds for the enclave"
)]
pub(crate) fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub(crate) fn key_of(certificate: &CertificateDer<'_>) -> Result<PublicKey, Error> {
    let info = ParsedCertificate::try_from(certificate)?.subject_public_key_info();
    let key = info
        .strip_prefix(&ED25519_PREFIX)
        .and_then(|key| key.try_into().ok());
    key.map(PublicKey)
        .ok_or(CertificateError::BadEncoding.into())
}

pub(crate) fn client(
    own: &Arc<CertifiedKey>,
    protocols: &[&[u8]],
    only: Option<PublicKey>,
) -> Arc<ClientConfig> {
    let mut config = ClientConfig::builder_with_details(provider().into(), Arc::new(NoClock))
        .with_protocol_versions(&[&TLS13])
        .expect("ring has TLS 1.3")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(HoldsKey { only }))
        .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own.clone())));
    config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
    config.resumption = Resumption::disabled();
    config.enable_sni = false;
    Arc::new(config)
}

pub(crate) fn server(own: &Arc<CertifiedKey>, protocols: &[&[u8]]) -> Arc<ServerConfig> {
    let mut config = ServerConfig::builder_with_details(provider().into(), Arc::new(NoClock))
        .with_protocol_versions(&[&TLS13])
        .expect("ring has TLS 1.3")
        .with_client_cert_verifier(Arc::new(HoldsKey { only: None }))
        .with_cert_resolver(Arc::new(RequireAlpn(own.clone())));
    config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Arc::new(config)
}

/// rustls refuses a client that offers the wrong protocols, but not one that offers none.
#[derive(Debug)]
struct RequireAlpn(Arc<CertifiedKey>);

impl ResolvesServerCert for RequireAlpn {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        hello.alpn().map(|_| self.0.clone())
    }
}

/// An enclave's time is the host's word, and nothing in this profile depends on time.
#[derive(Debug)]
struct NoClock;

impl TimeProvider for NoClock {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(Duration::ZERO))
    }
}

/// Accepts a peer that signs the handshake with its certificate's key: any Ed25519 key, or `only`
/// one.
#[derive(Debug)]
struct HoldsKey {
    only: Option<PublicKey>,
}

type Signed = Result<HandshakeSignatureValid, Error>;

impl HoldsKey {
    fn check_key(&self, certificate: &CertificateDer<'_>) -> Result<(), Error> {
        let key = key_of(certificate)?;
        match self.only {
            Some(only) if only != key => {
                Err(CertificateError::ApplicationVerificationFailure.into())
            }
            _ => Ok(()),
        }
    }

    fn check_signature(
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Signed {
        let algorithms = provider().signature_verification_algorithms;
        rustls::crypto::verify_tls13_signature(message, certificate, signature, &algorithms)
    }
}

impl ServerCertVerifier for HoldsKey {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check_key(certificate)
            .map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Signed {
        Err(PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        by: &CertificateDer<'_>,
        dss: &DigitallySignedStruct,
    ) -> Signed {
        Self::check_signature(message, by, dss)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }
}

impl ClientCertVerifier for HoldsKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check_key(certificate)
            .map(|()| ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Signed {
        Err(PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        by: &CertificateDer<'_>,
        dss: &DigitallySignedStruct,
    ) -> Signed {
        Self::check_signature(message, by, dss)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }
}
