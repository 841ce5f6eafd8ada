//! Finds the service that a profile names, or starts one from an owner's folder.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use enclave_query_client::{Identity, Profile, Session};

use crate::child::Child;
use crate::{ANALYST_IDENTITY, CONFIG, Folder, Limits, images};

/// A service, and the analyst who uses it. Dropping it stops whatever was started for it.
#[derive(Debug)]
pub struct Service {
    /// Where it is, and what it must prove.
    pub profile: Profile,
    /// The analyst.
    pub identity: Identity,
    local: Option<Local>,
}

#[derive(Debug)]
struct Local {
    enclave: Child,
    _broker: Child,
}

impl Service {
    /// One that runs elsewhere.
    pub fn remote(profile: Profile, identity: Identity) -> Self {
        Self {
            profile,
            identity,
            local: None,
        }
    }

    /// Has `command`, the `enclave-query` program, start the broker and an enclave of the owner's
    /// folder in `directory`. The image is by default the shipped one, and the identity the
    /// folder's own analyst's.
    pub fn start(
        command: &Path,
        directory: &Path,
        identity: Option<&Path>,
        image: Option<PathBuf>,
        limits: &Limits,
    ) -> Result<Self> {
        let needs_profile =
            "without --profile, this command starts the broker, and needs an owner's folder";
        ensure!(
            directory.join(CONFIG).exists(),
            "{needs_profile}: there is no {}, which `enclave-query init` makes",
            directory.join(CONFIG).display()
        );
        let folder = Folder::open(directory)?;
        folder.owner().context(needs_profile)?;
        let image = image.map_or_else(|| images::service(command), Ok)?;
        let identity = load_identity(directory, identity)?;

        let broker = Child::start(command, &folder, "broker", &[])?;
        let mut arguments = vec![
            "--broker".into(),
            (*broker.address).into(),
            "--image".into(),
            image.into(),
        ];
        arguments.extend(limits.for_serve().into_iter().map(OsString::from));
        let enclave = Child::start(command, &folder, "serve", &arguments)?;
        let profile = folder.profile(&enclave.address, |_| {})?;
        Ok(Self {
            profile,
            identity,
            local: Some(Local {
                enclave,
                _broker: broker,
            }),
        })
    }

    /// Whether it was started from a folder.
    pub fn is_local(&self) -> bool {
        self.local.is_some()
    }

    /// Attests it, and opens a session.
    pub async fn connect(&self) -> enclave_query_client::Result<Session> {
        Session::connect(&self.profile, &self.identity).await
    }

    /// Ends a local enclave, and waits for it, so that whatever it says comes before the caller's
    /// own error.
    pub fn await_end(&mut self) {
        if let Some(local) = &mut self.local {
            local.enclave.await_end();
        }
    }
}

/// The analyst's private key at `path`, or else the one in `directory`.
pub fn load_identity(directory: &Path, path: Option<&Path>) -> Result<Identity> {
    let path = path.map_or_else(|| directory.join(ANALYST_IDENTITY), Path::to_owned);
    ensure!(
        path.exists(),
        "there is no {}: make one with `enclave-query identity new`",
        path.display()
    );
    Ok(Identity::load(path)?)
}
