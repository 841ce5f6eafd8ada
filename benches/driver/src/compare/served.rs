//! Times a suite in the service and in DuckDB. The TPC-H image takes no SQL from its host, so an
//! analyst sends these queries, and their times include the way there and back.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use enclave_query_client::Session;
use enclave_query_workload::Report;
use tokio::runtime::Runtime;

use crate::answers;
use crate::contender::Contender;
use crate::results::{Platform, Series};
use crate::service::{Service, report};
use crate::set_up::SetUp;
use crate::suite::{Generated, NULL, Query};

/// Runs one statement.
type Engine<'a> = Box<dyn FnMut(&str) -> Result<Report> + 'a>;

/// `duckdb` is the command of that peer, if it takes part.
pub(super) fn time(
    set_up: &SetUp,
    suite: &Generated,
    with_warm: bool,
    duckdb: Option<Command>,
) -> Result<Vec<Series>> {
    let owner = set_up.owner(&suite.plain)?;
    let image = set_up.approve_service(&owner)?;
    let broker = owner.start_broker()?;
    let runtime = &Runtime::new()?;
    let threads = set_up.threads.to_string();
    let flags = ["--image", &image.to_string_lossy(), "--threads", &threads].map(str::to_owned);

    let cold = ("enclave, cold", &["--cache", "0"][..]);
    let warm = with_warm.then_some(("enclave, warm", &[][..]));
    let mut entrants = Vec::new();
    for (name, cache) in [cold].into_iter().chain(warm) {
        let start = Instant::now();
        let flags = [&flags.each_ref().map(String::as_str), cache].concat();
        let service = Service::start(&owner, &broker, &flags, None)?;
        let session = runtime.block_on(service.connect())?;
        let launch = start.elapsed().as_secs_f64();
        let series = Series::new(name, set_up.platform(), set_up.scale, launch);
        entrants.push((analyst(runtime, session, service), series));
    }
    if let Some(mut command) = duckdb {
        let start = Instant::now();
        command.args(["--null", NULL]);
        let mut peer = Contender::start(command)?;
        peer.run(&"SELECT 1").context("cannot start DuckDB")?;
        let launch = start.elapsed().as_secs_f64();
        let series = Series::new("DuckDB", Platform::Native, set_up.scale, launch);
        entrants.push((Box::new(move |sql| peer.run(&sql)), series));
    }
    race(entrants, &suite.queries, set_up.runs)
}

fn analyst(runtime: &Runtime, session: Session, service: Service) -> Engine<'_> {
    // In this order, the connection ends before the service is waited for.
    let mut connected = (session, service);
    Box::new(move |sql| {
        let (session, _service) = &mut connected;
        runtime.block_on(report(session, sql, NULL))
    })
}

/// Makes one pass that does not count, and then `runs` that do.
fn race(mut entrants: Vec<(Engine, Series)>, queries: &[Query], runs: u16) -> Result<Vec<Series>> {
    let count = entrants.len();
    for run in 0..=runs {
        eprintln!("Run {} of {}", run + 1, u32::from(runs) + 1);
        for query in queries {
            for turn in 0..count {
                let (engine, series) = &mut entrants[(turn + usize::from(run)) % count];
                let report = checked(engine, query, run == 0)
                    .with_context(|| format!("{} failed on Q{}", series.name, query.number))?;
                if run > 0 {
                    series.record(Some(query.number), &report);
                }
            }
        }
    }
    Ok(entrants.into_iter().map(|(_, series)| series).collect())
}

/// Of an answer with ties only the length is checked, and in the first pass its untied twin.
fn checked(engine: &mut Engine, query: &Query, is_first_pass: bool) -> Result<Report> {
    let report = engine(&query.sql)?;
    let Some(untied) = &query.untied else {
        return answers::check(&report.rows, &query.rows).map(|()| report);
    };
    let [actual, expected] = [&report.rows, &query.rows].map(Vec::len);
    ensure!(actual == expected, "{actual} rows, not {expected}");
    if is_first_pass {
        answers::check(&engine(untied)?.rows, &query.rows)?;
    }
    Ok(report)
}
