//! `enclave-query.toml`. It holds nothing secret.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use enclave_query_protocol::{Name, PublicKey};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The version of the files that this module reads.
pub const VERSION: u32 = 1;

/// A folder's configuration.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The file's format.
    pub version: u32,
    /// Whether enclaves run in the simulator.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub simulate: bool,
    /// The owner whose keys, catalog and policy are in this folder. A host's folder has none.
    pub owner: Option<enclave_query_owner::Config>,
    /// The other owners that enclaves started from this folder work for.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub owners: BTreeMap<Name, RemoteOwner>,
}

/// All that a host needs to know of an owner.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RemoteOwner {
    /// What its broker must prove to hold.
    pub key: PublicKey,
    /// Where its broker listens.
    pub broker: Address,
    /// A folder or a URL.
    pub storage: String,
}

/// `HOST:PORT`. The host is looked up when it is used.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Address(String);

/// Reads a versioned TOML file.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = std::fs::read_to_string(path).map_err(anyhow::Error::from);
    text.and_then(|text| parse(&text))
        .with_context(|| format!("cannot read {}", path.display()))
}

/// Reads the version first, so that a later release's file is not blamed for its new keys.
fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: Option<u32>,
    }
    // The parser's message quotes the line.
    ensure!(
        !text.contains("PRIVATE KEY"),
        "it is a private key, which should never leave its folder"
    );
    if let Versioned {
        version: Some(version),
    } = toml::from_str(text)?
    {
        ensure!(
            version == VERSION,
            "it has version {version}, and this release reads version {VERSION}"
        );
    }
    Ok(toml::from_str(text)?)
}

impl Address {
    /// Refuses an address that can only be listened on.
    pub fn reachable(self) -> Result<Self> {
        let any_host = self
            .parse::<std::net::SocketAddr>()
            .is_ok_and(|address| address.ip().is_unspecified());
        ensure!(
            !any_host && !self.ends_with(":0"),
            "another machine cannot connect to {self}"
        );
        Ok(self)
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_host = |host: &str| {
            !host.is_empty()
                && host
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b".-_:[]%".contains(&byte))
        };
        match text.rsplit_once(':') {
            Some((host, port)) if is_host(host) && port.parse::<u16>().is_ok() => Ok(Self(text)),
            _ => Err(format!("{text:?} is not HOST:PORT")),
        }
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.to_owned().try_into()
    }
}

impl Deref for Address {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
