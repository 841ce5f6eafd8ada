//! Just enough of S3, on loopback, to serve ranges of a folder's files after a delay.
//!
//! A real server would take much of the processor from the enclave that is being timed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

pub(super) const URL: &str = "s3://benchmark";

/// It serves until the process ends.
pub(super) struct Store(SocketAddr);

impl Store {
    pub(super) fn start(folder: PathBuf, latency: Duration) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let store = Self(listener.local_addr()?);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let folder = folder.clone();
                thread::spawn(move || serve(&client, &folder, latency));
            }
        });
        Ok(store)
    }

    /// Makes a command use this server, and no account of the user's.
    pub(super) fn configure(&self, command: &mut Command) {
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"AWS_"))
        {
            command.env_remove(name);
        }
        command
            .env("AWS_ENDPOINT_URL", format!("http://{}", self.0))
            .env("NO_PROXY", "127.0.0.1");
        command.envs(
            ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"]
                .map(|name| (name, "benchmark")),
        );
    }
}

/// Any other request ends the connection.
fn serve(mut client: &TcpStream, folder: &Path, latency: Duration) -> Result<()> {
    client.set_nodelay(true)?;
    let mut lines = BufReader::new(client).lines().map_while(Result::ok);
    loop {
        let head: Vec<_> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
        let path = head
            .first()
            .and_then(|line| line.strip_prefix("GET ")?.split(' ').next())
            .context("no GET")?;
        let range = head
            .iter()
            .find_map(|line| line.strip_prefix("range: bytes=")?.split_once('-'));
        let (first, last) = range.context("no range")?;
        let (first, last): (u64, u64) = (first.parse()?, last.parse()?);
        let length = last.checked_sub(first).context("a backward range")? + 1;
        let mut file = File::open(folder.join(Path::new(path).file_name().context("no file")?))?;
        file.seek(SeekFrom::Start(first))?;
        let head = format!(
            "HTTP/1.1 206 Partial Content\r\nContent-Length: {length}\r\nContent-Range: bytes {first}-{last}/{}\r\n\
             ETag: \"1\"\r\nLast-Modified: Thu, 01 Jan 2026 00:00:00 GMT\r\n\r\n",
            file.metadata()?.len()
        );
        thread::sleep(latency);
        client.write_all(head.as_bytes())?;
        io::copy(
            &mut BufReader::with_capacity(256 << 10, file.take(length)),
            &mut client,
        )?;
    }
}
