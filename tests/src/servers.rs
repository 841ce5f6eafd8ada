//! Real MinIO, Azurite and Vault on loopback, and a proxy that makes a store unreliable. Each ends
//! when it is dropped.

mod proxy;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use enclave_query_storage::Storage;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use tempfile::TempDir;

pub use self::proxy::{Faults, Injected, Proxy};
use crate::signal::Frozen;

const BUCKET: &str = "lake";
const ACCOUNT: &str = "tester";
const SECRET: &str = "only-for-these-tests";

/// How to reach a store. The variables hold its endpoint and credentials, so no client asks a
/// metadata address.
#[derive(Debug, Clone)]
pub struct Access {
    /// An empty bucket or container, as in `s3://lake`.
    pub url: String,
    /// For each process that uses it.
    pub variables: Vec<(String, String)>,
    address: String,
}

/// A running MinIO or Azurite.
#[derive(Debug)]
pub struct Store {
    /// How to reach it.
    pub access: Access,
    process: Process,
}

/// A running Vault in development mode, with its transit engine at `transit`.
#[derive(Debug)]
pub struct Vault {
    /// As in `http://127.0.0.1:8200`.
    pub url: String,
    /// `VAULT_TOKEN`, with the root token.
    pub variables: Vec<(String, String)>,
    process: Process,
}

#[derive(Debug)]
struct Process {
    address: String,
    child: Child,
    folder: TempDir,
}

impl Access {
    /// Opens the store in this process.
    pub fn storage(&self) -> Storage {
        Storage::open_with(&self.url, self.variables.clone()).unwrap()
    }

    /// The same bucket and credentials, at another `127.0.0.1:PORT`.
    pub fn at(&self, address: &str) -> Self {
        let moved = |(name, value): &(String, String)| {
            (name.clone(), value.replace(&self.address, address))
        };
        Self {
            url: self.url.clone(),
            variables: self.variables.iter().map(moved).collect(),
            address: address.to_owned(),
        }
    }

    fn new(scheme: &str, address: &str, variables: &[(&str, &str)]) -> Self {
        Self {
            url: format!("{scheme}://{BUCKET}"),
            variables: owned(variables),
            address: address.to_owned(),
        }
    }
}

impl Store {
    /// Starts MinIO.
    pub fn minio() -> Self {
        let process = Process::start(
            "minio",
            "/minio/health/cluster",
            "200",
            |command, folder, port| {
                fs::create_dir_all(folder.path().join("data").join(BUCKET)).unwrap();
                command.args([
                    "server",
                    "data",
                    "--quiet",
                    "--address",
                    &format!("127.0.0.1:{port}"),
                ]);
                command.envs([
                    ("MINIO_ROOT_USER", ACCOUNT),
                    ("MINIO_ROOT_PASSWORD", SECRET),
                ]);
                command.envs([
                    ("MINIO_UPDATE", "off"),
                    ("MINIO_BROWSER", "off"),
                    ("MINIO_CI_CD", "1"),
                ]);
            },
        );
        let variables = [
            ("AWS_ENDPOINT_URL", &*format!("http://{}", process.address)),
            ("AWS_ACCESS_KEY_ID", ACCOUNT),
            ("AWS_SECRET_ACCESS_KEY", SECRET),
            ("AWS_REGION", "us-east-1"),
        ];
        Self {
            access: Access::new("s3", &process.address, &variables),
            process,
        }
    }

    /// Starts Azurite.
    pub fn azurite() -> Self {
        let key = BASE64_STANDARD.encode(SECRET);
        let process = Process::start("azurite-blob", "/", "400", |command, _, port| {
            command.args([
                "--blobHost",
                "127.0.0.1",
                "--blobPort",
                &port.to_string(),
                "--inMemoryPersistence",
            ]);
            command.args(["--silent", "--disableTelemetry", "--skipApiVersionCheck"]);
            command.env("AZURITE_ACCOUNTS", format!("{ACCOUNT}:{key}"));
        });
        create_container(&process.address);
        let variables = [
            (
                "AZURE_STORAGE_ENDPOINT",
                &*format!("http://{}/{ACCOUNT}", process.address),
            ),
            ("AZURE_STORAGE_ACCOUNT_NAME", ACCOUNT),
            ("AZURE_STORAGE_ACCOUNT_KEY", &key),
        ];
        Self {
            access: Access::new("az", &process.address, &variables),
            process,
        }
    }

    /// Stops it for a while.
    pub fn freeze(&self) -> Frozen {
        Frozen::new(self.process.child.id())
    }
}

impl Vault {
    /// Starts Vault.
    pub fn start() -> Self {
        let process = Process::start("vault", "/v1/sys/health", "200", |command, _, port| {
            command.args([
                "server",
                "-dev",
                "-dev-no-store-token",
                &format!("-dev-root-token-id={SECRET}"),
            ]);
            command.arg(format!("-dev-listen-address=127.0.0.1:{port}"));
        });
        let vault = Self {
            url: format!("http://{}", process.address),
            variables: owned(&[("VAULT_TOKEN", SECRET)]),
            process,
        };
        // Vault is healthy a moment before its root token has the chosen id.
        vault.process.wait_for("/v1/sys/mounts", "200").unwrap();
        vault.call("POST", "sys/mounts/transit", r#"{"type":"transit"}"#);
        vault
    }

    /// Calls its API as root, and asserts success. `("POST", "transit/keys/NAME", "")` makes a key.
    pub fn call(&self, method: &str, path: &str, body: &str) {
        let answer = request(
            &self.process.address,
            &format!("{method} /v1/{path}"),
            &root_token(),
            body,
        )
        .unwrap();
        assert!(answer.starts_with("HTTP/1.1 20"), "{answer}");
    }

    /// Stops it for a while.
    pub fn freeze(&self) -> Frozen {
        Frozen::new(self.process.child.id())
    }
}

impl Process {
    /// Another process may take the free port first, so it tries more than one.
    fn start(
        program: &str,
        probe: &str,
        status: &str,
        configure: impl Fn(&mut Command, &TempDir, u16),
    ) -> Self {
        let mut log = String::new();
        for _ in 0..3 {
            let folder = TempDir::new().unwrap();
            let address = TcpListener::bind("127.0.0.1:0")
                .unwrap()
                .local_addr()
                .unwrap();
            let output = File::create(folder.path().join("log")).unwrap();
            let mut command = Command::new(program);
            command
                .current_dir(folder.path())
                .env("HOME", folder.path());
            configure(
                command
                    .stdin(Stdio::null())
                    .stdout(output.try_clone().unwrap())
                    .stderr(output),
                &folder,
                address.port(),
            );
            let child = command.spawn().unwrap_or_else(|error| {
                panic!("cannot run {program}: {error}. Use `cargo xtask test`")
            });
            let process = Self {
                address: address.to_string(),
                child,
                folder,
            };
            if process.wait_for(probe, status).is_some() {
                return process;
            }
            log = fs::read_to_string(process.folder.path().join("log")).unwrap();
        }
        panic!("{program} did not start:\n{log}");
    }

    /// Gives up if the process ends.
    fn wait_for(&self, path: &str, status: &str) -> Option<()> {
        let deadline = Instant::now() + Duration::from_secs(120);
        let runs = || {
            fs::read_to_string(format!("/proc/{}/stat", self.child.id()))
                .is_ok_and(|stat| !stat.contains(") Z "))
        };
        while runs() && Instant::now() < deadline {
            let answer = request(&self.address, &format!("GET {path}"), &root_token(), "")
                .unwrap_or_default();
            if answer.split(' ').nth(1) == Some(status) {
                return Some(());
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        None
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Signs the request with Azure's Shared Key scheme.
fn create_container(address: &str) {
    let headers = format!(
        "x-ms-date:{}\nx-ms-version:2021-08-06\n",
        chrono::Utc::now().format("%a, %d %b %Y %T GMT")
    );
    let signed = format!(
        "PUT{}{headers}/{ACCOUNT}/{ACCOUNT}/{BUCKET}\nrestype:container",
        "\n".repeat(12)
    );
    let key = PKey::hmac(SECRET.as_bytes()).unwrap();
    let signature = Signer::new(MessageDigest::sha256(), &key)
        .unwrap()
        .sign_oneshot_to_vec(signed.as_bytes())
        .unwrap();
    let headers = format!(
        "{headers}Authorization: SharedKey {ACCOUNT}:{}\n",
        BASE64_STANDARD.encode(signature)
    );
    let target = format!("PUT /{ACCOUNT}/{BUCKET}?restype=container");
    let answer = request(address, &target, &headers.replace('\n', "\r\n"), "").unwrap();
    assert!(answer.starts_with("HTTP/1.1 201"), "{answer}");
}

/// Without an HTTP client, whose blocking calls an async test could not make.
fn request(address: &str, method_and_path: &str, headers: &str, body: &str) -> io::Result<String> {
    let head = format!(
        "{method_and_path} HTTP/1.1\r\nHost: {address}\r\n{headers}Content-Length: {}\r\n",
        body.len()
    );
    Ok(String::from_utf8_lossy(&exchange(address, &head, body.as_bytes())?).into_owned())
}

/// Sends a request whose `head` lacks its last empty line, and returns the whole answer.
fn exchange(address: &str, head: &str, body: &[u8]) -> io::Result<Vec<u8>> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(60)))?;
    stream.write_all(&[head.as_bytes(), b"Connection: close\r\n\r\n", body].concat())?;
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer)?;
    Ok(answer)
}

fn root_token() -> String {
    format!("X-Vault-Token: {SECRET}\r\n")
}

fn owned(variables: &[(&str, &str)]) -> Vec<(String, String)> {
    let direct = [("NO_PROXY", "127.0.0.1")];
    variables
        .iter()
        .chain(&direct)
        .map(|(name, value)| (name.to_string(), value.to_string()))
        .collect()
}
