//! The flags that say which service a command uses.

use std::path::{Path, PathBuf};

use anyhow::Result;
use enclave_query_client::{Kind, Profile, Session};
use enclave_query_folder::{Service, load_identity};

use crate::enclave::EnclaveArgs;
use crate::stdout::notice;
use crate::{installation, status};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Service")]
pub(crate) struct ServiceArgs {
    /// The service to attest and use, as an owner exported it [default: start the folder's broker
    /// and an enclave]
    #[arg(
        long,
        value_name = "FILE",
        env = "ENCLAVE_QUERY_PROFILE",
        conflicts_with = "EnclaveArgs"
    )]
    profile: Option<PathBuf>,
    /// The analyst's private key [default: analyst.key in the folder]
    #[arg(long, value_name = "FILE", env = "ENCLAVE_QUERY_IDENTITY")]
    identity: Option<PathBuf>,
    #[command(flatten)]
    enclave: EnclaveArgs,
}

impl ServiceArgs {
    /// Does `work` with the service, and then stops whatever was started for it.
    pub(crate) async fn with(
        &self,
        directory: &Path,
        work: impl AsyncFnOnce(&Service) -> Result<()>,
    ) -> Result<()> {
        let mut service = self.open(directory)?;
        let outcome = work(&service).await;
        if outcome.as_ref().is_err_and(status::is_disconnection) {
            service.await_end();
        }
        outcome
    }

    fn open(&self, directory: &Path) -> Result<Service> {
        let identity = self.identity.as_deref();
        let Some(profile) = &self.profile else {
            let image = self.enclave.image.clone();
            return Service::start(
                &installation::command()?,
                directory,
                identity,
                image,
                &self.enclave.limits(),
            );
        };
        let profile = Profile::load(profile)?;
        let identity = load_identity(directory, identity)?;
        if profile.is_simulated() {
            eprintln!("warning: this profile accepts a simulated enclave, which protects nothing");
        }
        Ok(Service::remote(profile, identity))
    }
}

pub(crate) async fn connect(service: &Service) -> Result<Session> {
    let session = service.connect().await;
    if service.is_local()
        && session
            .as_ref()
            .is_err_and(|error| error.kind() == Kind::Refused)
    {
        notice(
            "note: a new release, or a resized image, needs `enclave-query policy approve --service`",
        );
    }
    Ok(session?)
}
