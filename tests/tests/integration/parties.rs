//! An owner, a host and an analyst in three folders, and what becomes of those who should get
//! nothing.

use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::{fs, io, thread};

use enclave_query_attest::{Deployment, EnclaveKey, Enforced, Identity, server_name};
use enclave_query_tests::folder::{Folder, Outcome, Server};
use enclave_query_tests::people;
use enclave_query_tests::tap::{self, Fault};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConnection, ServerConfig, ServerConnection};

const COUNT: &str = "SELECT count(*) AS n FROM acme.people";
const ANSWER: &str = "n\n4\n";

struct Parties {
    owner: Folder,
    analyst: Folder,
    host: Host,
    _broker: Server,
}

struct Host {
    folder: Folder,
    service: Server,
}

impl Parties {
    fn new() -> Self {
        let owner = acme();
        let analyst = Folder::empty();
        let broker = owner.broker();
        let host = Host::new(&owner, &broker);
        let key = analyst.run(["identity", "new"]).success();
        owner
            .run(["analyst", "add", "alice", key.trim(), "--tables", "people"])
            .success();
        Self {
            owner,
            analyst,
            host,
            _broker: broker,
        }
    }

    fn sql(&self, sql: &str) -> Outcome {
        self.sql_at(&self.host.service.address, sql)
    }

    /// With the owner's profile, whatever answers at `address`.
    fn sql_at(&self, address: &str, sql: &str) -> Outcome {
        self.analyst
            .write("profile.toml", self.owner.profile(address));
        self.analyst
            .run(["sql", "--profile", "profile.toml", "--format", "csv", sql])
    }
}

impl Host {
    fn new(owner: &Folder, broker: &Server) -> Self {
        let folder = Folder::empty();
        folder.run(["init", "--host", "--simulate"]).success();
        folder.write(
            "acme.toml",
            owner
                .run(["owner", "export", "--broker", &broker.address])
                .success(),
        );
        folder.run(["owner", "add", "acme.toml"]).success();
        Self {
            service: folder.start(&["serve"]),
            folder,
        }
    }
}

fn acme() -> Folder {
    let owner = Folder::empty();
    owner
        .run(["init", "--simulate", "--name", "acme"])
        .success();
    owner.publish("people", &[people::batch()]);
    owner
}

#[track_caller]
fn assert_refused(outcome: Outcome, reason: &str) {
    assert_eq!(outcome.failure(3, reason).stdout, "");
}

#[test]
fn three_folders_that_share_no_secret_get_an_answer() {
    let parties = Parties::new();
    assert_eq!(parties.sql(COUNT).success(), ANSWER);

    // A key in any of their forms has a run of at least 32 such characters.
    let secrets = |folder: &Folder, file| -> Vec<String> {
        let text = folder.read(file);
        let runs = text
            .split(|c: char| !c.is_ascii_alphanumeric() && !"+/".contains(c))
            .filter(|run| run.len() >= 32);
        runs.map(str::to_owned).collect()
    };
    let holds = |folder: &Folder, secret: &str| {
        let mut files = fs::read_dir(folder.root())
            .unwrap()
            .map(|entry| entry.unwrap().path());
        files.any(|file| file.is_file() && folder.read(file).contains(secret))
    };
    let owner = &parties.owner;
    let host = &parties.host.folder;
    let analyst = &parties.analyst;
    for (keeper, file, other) in [
        (owner, "keyring.json", analyst),
        (owner, "owner.key", analyst),
        (analyst, "analyst.key", owner),
    ] {
        let secret = secrets(keeper, file).into_iter().next().unwrap();
        assert!(
            holds(keeper, &secret) && !holds(host, &secret) && !holds(other, &secret),
            "{file}"
        );
    }
}

#[test]
fn the_enclaves_memory_and_exits_are_withheld_once_it_has_a_second_analyst() {
    let parties = Parties::new();
    parties.sql(COUNT).success();
    let withheld = |analyst: &Folder| {
        let outcome = analyst.run(["sql", "--profile", "profile.toml", "--stats", COUNT]);
        assert!(outcome.stderr.contains("bytes read"), "{}", outcome.stderr);
        outcome.stderr.matches("withheld").count()
    };
    assert_eq!(withheld(&parties.analyst), 0);

    let bob = Folder::empty();
    let key = bob.run(["identity", "new"]).success();
    parties
        .owner
        .run(["analyst", "add", "bob", key.trim(), "--tables", "people"])
        .success();
    bob.write("profile.toml", parties.analyst.read("profile.toml"));
    assert_eq!([withheld(&bob), withheld(&parties.analyst)], [2, 2]);
}

#[test]
fn an_analyst_gets_only_what_the_policy_grants_now() {
    let parties = Parties::new();
    parties.owner.publish("secret", &[people::batch()]);
    assert_eq!(parties.sql(COUNT).success(), ANSWER);
    assert_refused(
        parties.sql("SELECT * FROM acme.secret"),
        "table secret is not granted",
    );
    let listed = parties
        .analyst
        .run(["tables", "--profile", "profile.toml"])
        .success();
    assert!(
        listed.contains("people") && !listed.contains("secret"),
        "{listed}"
    );

    let stranger = Folder::empty();
    let key = stranger.run(["identity", "new"]).success();
    stranger.write("profile.toml", parties.analyst.read("profile.toml"));
    for command in [&["sql", COUNT][..], &["sql", "SELECT 1"], &["tables"]] {
        assert_refused(
            stranger.run(command.iter().chain(&["--profile", "profile.toml"])),
            key.trim(),
        );
    }

    parties.owner.run(["analyst", "revoke", "alice"]).success();
    assert_refused(
        parties.sql(COUNT),
        parties.analyst.run(["identity", "show"]).success().trim(),
    );
}

#[test]
fn a_host_that_substitutes_its_own_broker_gets_nothing() {
    let parties = Parties::new();
    let impostor = acme();
    let key = parties.analyst.run(["identity", "show"]).success();
    impostor
        .run(["analyst", "add", "alice", key.trim(), "--tables", "people"])
        .success();
    let broker = impostor.broker();

    // Under its own key, which the quote then shows.
    let host = Host::new(&impostor, &broker);
    assert_refused(
        parties.sql_at(&host.service.address, COUNT),
        "its deployment has the owners",
    );
    // Under the owner's key, which its broker does not hold.
    let host = Host::new(&parties.owner, &broker);
    assert_refused(parties.sql_at(&host.service.address, COUNT), "broker");

    assert!(
        !fs::read_to_string(impostor.path("audit.jsonl"))
            .unwrap_or_default()
            .contains(COUNT)
    );
    assert_eq!(parties.sql(COUNT).success(), ANSWER);
    assert!(parties.owner.read("audit.jsonl").contains(COUNT));
}

#[test]
fn a_man_in_the_middle_is_sent_nothing() {
    let parties = Parties::new();
    let genuine = certificate_of(&parties.host.service.address);
    let owner = Identity::from_pem(&parties.owner.read("owner.key"))
        .unwrap()
        .public_key();
    let deployment = Deployment {
        owners: [("acme".parse().unwrap(), owner)].into(),
    };
    let replayed = EnclaveKey::generate(Enforced::all())
        .unwrap()
        .certify(&deployment, quote_in(&genuine))
        .unwrap()
        .service_config();

    let own = Identity::generate().unwrap();
    let mut unquoted = ServerConfig::clone(&own.owner_config());
    unquoted.alpn_protocols = replayed.alpn_protocols.clone();

    let key = PrivatePkcs8KeyDer::from_pem_slice(own.to_pem().as_bytes()).unwrap();
    let key = rustls::crypto::ring::sign::any_eddsa_type(&key).unwrap();
    let mut copied = unquoted.clone();
    copied.cert_resolver = Arc::new(SingleCertAndKey::from(CertifiedKey::new(
        vec![genuine],
        key,
    )));

    for (config, reason) in [
        (Arc::new(unquoted), "the peer's certificate"),
        (replayed, "the quote is bound to another TLS key"),
        (Arc::new(copied), "the TLS handshake failed"),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let middle = thread::spawn(move || {
            let tls = ServerConnection::new(config).unwrap();
            let mut heard = Vec::new();
            let _ = io::copy(
                &mut rustls::StreamOwned::new(tls, listener.accept().unwrap().0),
                &mut heard,
            );
            heard
        });
        assert_refused(parties.sql_at(&address, COUNT), reason);
        assert_eq!(middle.join().unwrap(), b"");
    }
}

#[test]
fn a_result_that_is_cut_or_changed_on_the_wire_is_an_error() {
    let parties = Parties::new();
    let sql = "SELECT unnest(range(100000))";
    let through = |fault| parties.sql_at(&tap::relay(&parties.host.service.address, fault), sql);
    let whole = through(Fault::None).success();
    assert_eq!(whole.lines().count(), 100_001);
    assert!(
        whole.starts_with(
            &through(Fault::Cut(400_000))
                .failure(1, "before the answer was whole")
                .stdout
        )
    );
    assert!(
        whole.starts_with(
            &through(Fault::Flip(400_000))
                .failure(4, "was damaged")
                .stdout
        )
    );
}

fn certificate_of(service: &str) -> CertificateDer<'static> {
    let mut tls = ClientConnection::new(
        Identity::generate().unwrap().analyst_config(),
        server_name(),
    )
    .unwrap();
    tls.complete_io(&mut TcpStream::connect(service).unwrap())
        .unwrap();
    tls.peer_certificates().unwrap()[0].clone()
}

/// A quote has Intel's vendor id at byte 12, and the length of its signature data at byte 432.
pub(crate) fn quote_in(certificate: &[u8]) -> &[u8] {
    let vendor = hex::decode("939a7233f79c4ca9940a0db3957f0607").unwrap();
    let quote = &certificate[certificate
        .windows(vendor.len())
        .position(|bytes| bytes == vendor)
        .unwrap()
        - 12..];
    &quote[..436 + u32::from_le_bytes(quote[432..436].try_into().unwrap()) as usize]
}
