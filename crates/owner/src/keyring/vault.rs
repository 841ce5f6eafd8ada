//! Master keys in the transit engine of HashiCorp Vault, which never lets them out.

use std::io::Read;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, thread};

use base64::prelude::{BASE64_STANDARD, Engine};
use enclave_query_dataset::Key;
use reqwest::blocking::Client;
use reqwest::header::HeaderValue;
use reqwest::redirect::Policy;
use reqwest::{Certificate, Url};
use serde::{Deserialize, Serialize};
use serde_json::json;
use zeroize::Zeroizing;

use super::gcm;

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_ANSWER: usize = 16 << 10;

/// A transit key. The token comes from `token_file`, or else `VAULT_TOKEN`, at each use.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vault {
    /// The server, as in `https://vault.example.com:8200`.
    pub address: String,
    /// The path of the transit engine, after its namespace if it has one.
    pub mount: String,
    /// The key's name there.
    pub key: String,
    /// A file that holds the token, such as Vault Agent keeps fresh.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token_file: Option<PathBuf>,
    /// PEM certificates to trust beside the system's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_file: Option<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer<'a> {
    errors: Vec<String>,
    #[serde(borrow)]
    data: Data<'a>,
}

#[derive(Default, Deserialize)]
struct Data<'a> {
    ciphertext: Option<String>,
    /// Borrowed, so that the only copy is in a buffer that is zeroed.
    plaintext: Option<&'a str>,
}

impl Vault {
    /// Asks for a key to be wrapped and unwrapped. A token that may only unwrap cannot import a
    /// key.
    pub(super) fn check(&self) -> Result<(), String> {
        self.unwrap(&self.wrap(&gcm::random_key(16))?).map(drop)
    }

    pub(super) fn wrap(&self, key: &Key) -> Result<String, String> {
        let plaintext = Zeroizing::new(BASE64_STANDARD.encode(key.expose()));
        self.call(
            "encrypt",
            [r#"{"plaintext":""#, &plaintext, r#""}"#].concat(),
            |data| data.ciphertext,
        )
    }

    pub(super) fn unwrap(&self, wrapped: &str) -> Result<Key, String> {
        self.call(
            "decrypt",
            json!({ "ciphertext": wrapped }).to_string(),
            |data| gcm::decode(data.plaintext?.as_bytes()),
        )
    }

    fn call<T>(
        &self,
        action: &str,
        body: String,
        take: impl FnOnce(Data) -> Option<T>,
    ) -> Result<T, String> {
        let failed =
            |cause: String| format!("Vault at {} could not {action}: {cause}", self.address);
        // The blocking client must not run on a thread of an async runtime, which the caller's may
        // be.
        let posted = thread::scope(|scope| scope.spawn(|| self.post(action, body)).join());
        let (status, body) = posted
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            .map_err(failed)?;
        let answer: Answer = serde_json::from_slice(&body).unwrap_or_default();
        if !status.is_success() {
            let reasons = answer.errors.join(" ");
            return Err(failed(format!(
                "{status}: {}",
                reasons.split_whitespace().collect::<Vec<_>>().join(" ")
            )));
        }
        take(answer.data).ok_or_else(|| failed("its answer holds no key".to_owned()))
    }

    fn post(
        &self,
        action: &str,
        body: String,
    ) -> Result<(reqwest::StatusCode, Zeroizing<Vec<u8>>), String> {
        let mut url = Url::parse(&self.address).map_err(|error| error.to_string())?;
        let client = self.client(&url)?;
        let mount = self.mount.split('/').filter(|part| !part.is_empty());
        (url.path_segments_mut()
            .map_err(|()| "that is not a server's URL")?)
        .pop_if_empty()
        .push("v1")
        .extend(mount)
        .extend([action, &self.key]);
        let response = client
            .post(url)
            .header("X-Vault-Token", self.token()?)
            .body(body)
            .send()
            .map_err(root_cause)?;
        let status = response.status();
        let mut answer = Zeroizing::new(Vec::with_capacity(2 * MAX_ANSWER));
        response
            .take(MAX_ANSWER as u64)
            .read_to_end(&mut answer)
            .map_err(root_cause)?;
        Ok((status, answer))
    }

    fn client(&self, url: &Url) -> Result<Client, String> {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let loopback = host == "localhost"
            || host
                .parse()
                .is_ok_and(|address: IpAddr| address.is_loopback());
        if url.scheme() != "https" && !(url.scheme() == "http" && loopback) {
            return Err(
                "keys travel to it, so its address must be https, or on loopback".to_owned(),
            );
        }
        // A redirect would carry the token and the key to another server.
        let mut builder = Client::builder().timeout(TIMEOUT).redirect(Policy::none());
        if loopback {
            builder = builder
                .no_proxy()
                .tls_built_in_root_certs(url.scheme() == "https");
        }
        if let Some(path) = &self.ca_file {
            let pem = fs::read(path).map_err(|error| format!("{}: {error}", path.display()))?;
            let roots = Certificate::from_pem_bundle(&pem).map_err(root_cause)?;
            builder = roots
                .into_iter()
                .fold(builder, |builder, root| builder.add_root_certificate(root));
        }
        builder.build().map_err(root_cause)
    }

    fn token(&self) -> Result<HeaderValue, String> {
        let token = Zeroizing::new(match &self.token_file {
            Some(path) => {
                fs::read_to_string(path).map_err(|error| format!("{}: {error}", path.display()))?
            }
            None => env::var("VAULT_TOKEN").map_err(|_| "VAULT_TOKEN is not set")?,
        });
        let mut header =
            HeaderValue::from_str(token.trim()).map_err(|_| "the token is not one line of text")?;
        header.set_sensitive(true);
        Ok(header)
    }
}

fn root_cause(error: impl std::error::Error) -> String {
    let mut cause: &dyn std::error::Error = &error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    cause.to_string()
}
