//! A running `serve`, and an analyst's sessions with it.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use enclave_query_client::{Identity, Profile, Session, Statistics};
use enclave_query_sdk::Run;
use enclave_query_workload::Report;
use futures::TryStreamExt;

use crate::answers::Rows;
use crate::owner::Owner;
use crate::server::Server;

/// It ends when it is dropped.
pub(crate) struct Service {
    pub(crate) server: Server,
    metrics: SocketAddr,
    profile: Profile,
    identity: Identity,
}

impl Service {
    /// Runs `serve` with these flags, on any core or pinned to one.
    pub(crate) fn start(
        owner: &Owner,
        broker: &Server,
        flags: &[&str],
        core: Option<usize>,
    ) -> Result<Self> {
        let metrics = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let mut serve = owner.command(Server::arguments("serve"));
        serve
            .args([
                "--broker",
                &broker.address,
                "--metrics",
                &metrics.to_string(),
            ])
            .args(flags);
        if let Some(core) = core {
            let mut pinned = Command::new("taskset");
            pinned
                .args(["--cpu-list", &core.to_string()])
                .arg(serve.get_program())
                .args(serve.get_args());
            serve = pinned;
        }
        let server = Server::start(&mut serve)?;

        let profile = owner.folder.join("profile.toml");
        fs::write(
            &profile,
            owner
                .command(["profile", "export", "--service", &server.address])
                .read()?,
        )?;
        let profile = Profile::load(profile)?;
        let identity = Identity::load(owner.folder.join("analyst.key"))?;
        Ok(Self {
            server,
            metrics,
            profile,
            identity,
        })
    }

    pub(crate) async fn connect(&self) -> Result<Session> {
        Ok(Session::connect(&self.profile, &self.identity).await?)
    }

    pub(crate) fn metric(&self, name: &str) -> Result<u64> {
        let mut connection = TcpStream::connect(self.metrics)?;
        let mut page = String::new();
        connection.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
        connection.read_to_string(&mut page)?;
        let value = page
            .lines()
            .find_map(|line| line.strip_prefix(&format!("enclave_query_{name} ")));
        Ok(value
            .with_context(|| format!("the service has no metric {name}"))?
            .parse()?)
    }
}

/// Runs a statement, and gives its cells as text, in which `null` stands for a null.
pub(crate) async fn answer(
    session: &mut Session,
    sql: &str,
    null: &str,
) -> Result<(Rows, Statistics)> {
    let (batches, statistics) = collect(session, sql).await?;
    Ok((text(&batches, null)?, statistics))
}

/// The same, with the time from sending the statement to having all its result in Arrow.
pub(crate) async fn report(session: &mut Session, sql: &str, null: &str) -> Result<Report> {
    let start = Instant::now();
    let (batches, statistics) = collect(session, sql).await?;
    let seconds = start.elapsed().as_secs_f64();
    Ok(Report {
        error: None,
        rows: text(&batches, null)?,
        seconds,
        bytes_read: statistics.bytes_read,
        exits: statistics.exits,
    })
}

async fn collect(session: &mut Session, sql: &str) -> Result<(Vec<RecordBatch>, Statistics)> {
    let mut result = session.query(sql, None).await?;
    let batches = (&mut result).try_collect().await?;
    let trailer = result.trailer().context("the result has no trailer")?;
    Ok((batches, trailer.statistics.clone()))
}

fn text(batches: &[RecordBatch], null: &str) -> Result<Rows> {
    let mut rows = Rows::new();
    let options = FormatOptions::new().with_null(null);
    for batch in batches {
        let columns = batch
            .columns()
            .iter()
            .map(|column| ArrayFormatter::try_new(column, &options));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        let cells = |row| {
            columns
                .iter()
                .map(|column| column.value(row).to_string())
                .collect()
        };
        rows.extend((0..batch.num_rows()).map(cells));
    }
    Ok(rows)
}
