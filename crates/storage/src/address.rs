//! Paths and URLs, as people type them and as manifests store them.

use std::path::{Component, PathBuf};

use object_store::path::{Path, PathPart};
use url::{Position, Url};

use crate::{Error, Result};

const SCHEMES: [&str; 6] = ["file", "s3", "s3a", "az", "abfs", "abfss"];

/// The absolute URL of a path or URL that a person typed. A path is taken from the current folder.
pub fn absolute_url(path_or_url: &str) -> Result<String> {
    Ok(parse(path_or_url)?.into())
}

pub(crate) fn is_url(text: &str) -> bool {
    text.split_once("://")
        .is_some_and(|(scheme, _)| scheme.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

pub(crate) fn parse(text: &str) -> Result<Url> {
    if !is_url(text) {
        let path = std::path::absolute(text).map_err(|error| Error::address(text, error))?;
        return Url::from_file_path(real(&path))
            .map_err(|()| Error::address(text, "it is not a path"));
    }
    // What follows a `?` is likely a token, which no message may repeat.
    let shown = text.split('?').next().unwrap_or_default();
    let url = Url::parse(text).map_err(|error| Error::address(shown, error))?;
    if url.password().is_some() || url.query().is_some() {
        let shown = format!(
            "{}://{}",
            url.scheme(),
            &url[Position::BeforeHost..Position::AfterPath]
        );
        return Err(Error::address(
            &shown,
            "give credentials in AWS_ or AZURE_ variables, not in the URL",
        ));
    }
    if url.fragment().is_some() {
        return Err(Error::address(shown, "write # as %23 in a URL"));
    }
    if !SCHEMES.contains(&url.scheme()) {
        return Err(Error::address(
            shown,
            format!(
                "use a folder's path, or one of {}://",
                SCHEMES.join("://, ")
            ),
        ));
    }
    match (url.scheme(), url.host_str()) {
        ("file", Some(_)) => Err(Error::address(
            shown,
            "a file URL has three slashes, as in file:///data",
        )),
        ("file", None) | (_, Some(_)) => Ok(url),
        (_, None) => Err(Error::address(shown, "it names no bucket or container")),
    }
}

/// Follows links and `..` as far as the path exists.
fn real(path: &std::path::Path) -> PathBuf {
    if let Ok(real) = path.canonicalize() {
        return real;
    }
    let Some(mut real) = path.parent().map(real) else {
        return path.to_owned();
    };
    match path.components().next_back() {
        Some(Component::ParentDir) => drop(real.pop()),
        last => real.extend(last),
    }
    real
}

pub(crate) fn path(url: &Url) -> Result<Path> {
    Path::from_url_path(url.path()).map_err(|error| Error::address(url.as_str(), error))
}

/// Refuses `..`, so a relative location stays below the storage.
pub(crate) fn relative(location: &str) -> Result<Path> {
    Path::parse(location).map_err(|error| Error::address(location, error))
}

pub(crate) fn join<'a>(base: &Url, parts: impl Iterator<Item = PathPart<'a>>) -> Url {
    let mut url = base.clone();
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().extend(parts);
    }
    url
}

pub(crate) fn identity(url: &Url) -> Result<String> {
    let host = url.host_str().unwrap_or_default();
    let text = match (url.scheme(), url.to_file_path()) {
        ("file", Ok(path)) => format!("file:{}", real(&path).display()),
        ("s3" | "s3a", _) => format!("s3:{host}/{}", path(url)?),
        // `az://container` leaves the account to a variable, so the account cannot tell two
        // locations apart.
        _ if url.username().is_empty() => format!("az:{host}/{}", path(url)?),
        _ => format!("az:{}/{}", url.username(), path(url)?),
    };
    Ok(format!("{}/", text.trim_end_matches('/')))
}
