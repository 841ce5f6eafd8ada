//! Handshakes, in memory.

use std::sync::Arc;

use enclave_query_attest::{
    Deployment, EnclaveIdentity, EnclaveKey, Enforced, Identity, peer_key, server_name,
};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, ClientConnection, Connection, Error, HandshakeKind,
    ProtocolVersion, ServerConfig, ServerConnection,
};

fn enclave() -> EnclaveIdentity {
    EnclaveKey::generate(Enforced::all())
        .unwrap()
        .certify(&Deployment::default(), b"quote")
        .unwrap()
}

fn handshake(
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
) -> Result<[Connection; 2], Error> {
    let mut ends: [Connection; 2] = [
        ClientConnection::new(client, server_name())?.into(),
        ServerConnection::new(server)?.into(),
    ];
    for _ in 0..4 {
        let mut flight = Vec::new();
        while ends[0].wants_write() {
            ends[0].write_tls(&mut flight).unwrap();
        }
        let mut unread = &flight[..];
        while !unread.is_empty() {
            ends[1].read_tls(&mut unread).unwrap();
            ends[1].process_new_packets()?;
        }
        ends.reverse();
    }
    Ok(ends)
}

#[test]
fn an_enclave_connects_to_its_owner_and_to_no_other() {
    let owner = Identity::generate().unwrap();
    let other = Identity::generate().unwrap();
    let config = enclave().broker_config(owner.public_key());
    let [client, _] = handshake(config.clone(), owner.owner_config()).unwrap();
    assert_eq!(peer_key(&client), Some(owner.public_key()));
    let error = handshake(config, other.owner_config()).unwrap_err();
    assert_eq!(
        error,
        CertificateError::ApplicationVerificationFailure.into()
    );
}

#[test]
fn the_service_learns_the_analysts_key_in_a_full_tls_13_handshake_every_time() {
    let analyst = Identity::generate().unwrap();
    let client = analyst.analyst_config();
    let server = enclave().service_config();
    for _ in 0..2 {
        let [client, server] = handshake(client.clone(), server.clone()).unwrap();
        assert_eq!(peer_key(&server), Some(analyst.public_key()));
        assert_eq!(server.protocol_version(), Some(ProtocolVersion::TLSv1_3));
        assert_eq!(client.handshake_kind(), Some(HandshakeKind::Full));
    }
}

#[test]
fn the_service_issues_no_ticket_even_to_a_client_that_would_resume() {
    let mut eager = (*Identity::generate().unwrap().analyst_config()).clone();
    eager.resumption = rustls::client::Resumption::in_memory_sessions(256);
    let client = Arc::new(eager);
    let server = enclave().service_config();
    handshake(client.clone(), server.clone()).unwrap();
    assert_eq!(
        handshake(client, server).unwrap()[0].handshake_kind(),
        Some(HandshakeKind::Full)
    );
}

#[test]
fn a_certificate_is_of_no_use_without_its_key() {
    let victim = enclave();
    let thief = Identity::generate().unwrap();
    let own = thief
        .analyst_config()
        .client_auth_cert_resolver
        .resolve(&[], &[])
        .unwrap();
    let stolen = Arc::new(SingleCertAndKey::from(CertifiedKey::new(
        vec![victim.certificate().clone()],
        own.key.clone(),
    )));

    let owner = Identity::generate().unwrap();
    let mut client = (*victim.broker_config(owner.public_key())).clone();
    client.client_auth_cert_resolver = stolen.clone();
    assert_eq!(
        handshake(client.into(), owner.owner_config()).unwrap_err(),
        CertificateError::BadSignature.into()
    );

    let mut server = (*victim.service_config()).clone();
    server.cert_resolver = stolen;
    assert_eq!(
        handshake(thief.analyst_config(), server.into()).unwrap_err(),
        CertificateError::BadSignature.into()
    );
}

#[test]
fn both_ends_must_name_the_same_protocol() {
    let analyst = Identity::generate().unwrap();
    assert_eq!(
        handshake(analyst.analyst_config(), analyst.owner_config()).unwrap_err(),
        Error::NoApplicationProtocol
    );

    let mut silent_client = (*analyst.analyst_config()).clone();
    silent_client.alpn_protocols.clear();
    assert!(handshake(silent_client.into(), enclave().service_config()).is_err());

    let mut silent_server = (*enclave().service_config()).clone();
    silent_server.alpn_protocols.clear();
    assert_eq!(
        peer_key(&handshake(analyst.analyst_config(), silent_server.into()).unwrap()[0]),
        None
    );
}

#[test]
fn an_identity_survives_pem_as_editors_save_it() {
    let identity = Identity::generate().unwrap();
    let pem = identity.to_pem();
    for saved in [
        pem.to_string(),
        pem.replace('\n', "\r\n"),
        format!("\u{feff}{}", *pem),
        pem.trim_end().into(),
    ] {
        assert_eq!(
            Identity::from_pem(&saved).unwrap().public_key(),
            identity.public_key()
        );
    }
    let other_sort = rcgen::KeyPair::generate().unwrap().serialize_pem();
    for wrong in [&other_sort, &pem[..60], ""] {
        let error = Identity::from_pem(wrong).unwrap_err();
        assert_eq!(
            error.to_string(),
            "not an Ed25519 private key in PKCS #8 PEM form"
        );
    }
}

#[test]
fn debug_shows_no_private_key() {
    let identity = Identity::generate().unwrap();
    assert_eq!(
        format!("{identity:?}"),
        format!("Identity({})", identity.public_key())
    );
    assert_eq!(
        format!(
            "{:?} {:?}",
            EnclaveKey::generate(Enforced::all()).unwrap(),
            enclave()
        ),
        "EnclaveKey(..) EnclaveIdentity(..)"
    );
}
