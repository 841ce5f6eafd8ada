//! Turns a command's outcome into a message and an exit status.

use std::error::Error;
use std::process::ExitCode;

use enclave_query_client as client;
use enclave_query_dataset::Damage;
use enclave_query_protocol::{Failure, Kind};

use crate::stdout::{notice, printable};

/// Arguments that parse, and yet make no sense together.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Usage(pub(crate) String);

pub(crate) fn report(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    print(&error);
    ExitCode::from(error.chain().find_map(status).unwrap_or(1))
}

pub(crate) fn print(error: &anyhow::Error) {
    notice(printable(
        format!("error: {error:#}").replace("\r\n", "\n").trim_end(),
    ));
}

/// Whether the service could not be reached, or went away.
pub(crate) fn is_disconnection(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<client::Error>()
        .is_some_and(|error| error.kind() == client::Kind::Connection)
}

fn status(cause: &(dyn Error + 'static)) -> Option<u8> {
    if cause.is::<Usage>() {
        return Some(2);
    }
    match kind(cause)? {
        Kind::Refused => Some(3),
        Kind::Integrity => Some(4),
        _ => None,
    }
}

fn kind(cause: &(dyn Error + 'static)) -> Option<Kind> {
    if cause.is::<Damage>()
        || cause
            .downcast_ref()
            .is_some_and(enclave_query_publish::Error::is_integrity)
    {
        return Some(Kind::Integrity);
    }
    match cause
        .downcast_ref::<client::Error>()
        .map(client::Error::kind)
    {
        Some(client::Kind::Refused) => return Some(Kind::Refused),
        Some(client::Kind::Integrity) => return Some(Kind::Integrity),
        _ => {}
    }
    cause.downcast_ref::<Failure>().map(|failure| failure.kind)
}
