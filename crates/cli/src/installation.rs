//! This program's own file, and what is shipped beside it.

use std::path::PathBuf;

use anyhow::{Context, Result};
use enclave_query_folder::images;

pub(crate) fn command() -> Result<PathBuf> {
    std::env::current_exe().context("cannot find this program's own file")
}

pub(crate) fn service_image() -> Result<PathBuf> {
    images::service(&command()?)
}

pub(crate) fn converter() -> Result<PathBuf> {
    Ok(images::folder(&command()?)?.join("ftxsgx-elf2sgxs"))
}
