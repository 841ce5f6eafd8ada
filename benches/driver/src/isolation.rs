//! Measures what one statement costs the others, and two shapes that could cost too much.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use enclave_query_client::Session;
use enclave_query_sdk::Run;
use futures::FutureExt;
use futures::future::{select_all, try_join_all};
use parquet::arrow::ArrowWriter;
use tokio::time::{sleep, timeout};

use crate::memory::start_duckdb;
use crate::owner::Owner;
use crate::service::{Service, answer};
use crate::{answers, data};

const CODEC: &str = "snappy";

const TRIVIAL: &str = "SELECT count(*) FROM nation WHERE n_regionkey = 1";
pub(crate) const RUNAWAY: &str =
    "SELECT count(*) FROM lineitem a JOIN lineitem b ON a.l_partkey + b.l_suppkey < 0";
const SORT: &str = "SELECT max(place) FROM
    (SELECT row_number() OVER (ORDER BY l_comment, l_partkey) AS place FROM lineitem)";
const RANGE_JOIN: &str = "SELECT count(*), sum(o_totalprice) FROM customer
    JOIN orders ON o_totalprice BETWEEN c_acctbal AND c_acctbal + 10";

const WIDTHS: [usize; 2] = [1000, 5000];

/// The process's clock counts in hundredths of a second, so it is read over several.
const WINDOW: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The TPC-H scale factor. At 1, DuckDB takes many minutes over the range join
    #[arg(long, default_value_t = 0.1, value_parser = crate::parse_scale)]
    scale: f64,
}

impl Args {
    pub(crate) fn run(self) -> Result<()> {
        let plain = data::generate(self.scale, CODEC)?;
        let folder = tempfile::tempdir()?;
        let owner = Owner::create(&folder.path().join("owner"), true, None)?;
        owner.publish(&plain, CODEC)?;
        for width in WIDTHS {
            publish_wide(&owner, width)?;
        }
        let broker = owner.start_broker()?;
        let service = Service::start(&owner, &broker, &[], None)?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        runtime.block_on(async {
            println!("Simulated.");
            cancel(&service).await?;
            beside_heavy_queries(&service).await?;
            // The heavy queries' connections close only while this thread is free.
            sleep(Duration::from_secs(2)).await;
            range_join(&service, &plain).await?;
            wide_tables(&service).await
        })
    }
}

fn publish_wide(owner: &Owner, width: usize) -> Result<()> {
    let values: ArrayRef = Arc::new(Int64Array::from_iter_values(0..100));
    let batch =
        RecordBatch::try_from_iter((0..width).map(|it| (format!("c{it}"), values.clone())))?;
    let path = owner.folder.join("wide.parquet");
    let mut writer = ArrowWriter::try_new(File::create(&path)?, batch.schema(), None)?;
    writer.write(&batch)?;
    writer.close()?;
    owner
        .command(["publish", &format!("wide{width}")])
        .arg(path)
        .read()
        .map(drop)
}

async fn median(session: &mut Session, sql: &str, runs: usize) -> Result<Duration> {
    let mut times = Vec::new();
    for _ in 0..runs {
        let start = Instant::now();
        answer(session, sql, "").await?;
        times.push(start.elapsed());
        // Otherwise the scheduler would take its threads for heavy ones too.
        sleep(Duration::from_millis(10)).await;
    }
    times.sort();
    Ok(times[runs / 2])
}

async fn cancel(service: &Service) -> Result<()> {
    let mut session = service.connect().await?;
    if let Ok(outcome) = timeout(Duration::from_secs(2), session.query(RUNAWAY, None)).await {
        bail!("a query that should take hours gave {outcome:?}");
    }
    let cancelled = Instant::now();
    let mut used = processor_ticks(service)?;
    while cancelled.elapsed() < Duration::from_secs(60) {
        sleep(WINDOW).await;
        let before = std::mem::replace(&mut used, processor_ticks(service)?);
        if used - before <= 1 {
            println!(
                "A cancelled join left its cores idle within {:.2?}.",
                cancelled.elapsed()
            );
            return Ok(());
        }
    }
    bail!("a cancelled join still runs after a minute")
}

/// The time that the enclave's runner has spent on any core.
fn processor_ticks(service: &Service) -> Result<u64> {
    let supervisor = service.server.id();
    let runner = fs::read_to_string(format!("/proc/{supervisor}/task/{supervisor}/children"))?;
    let status = fs::read_to_string(format!("/proc/{}/stat", runner.trim()))?;
    let (_, fields) = status.rsplit_once(')').context("the process has no name")?;
    let user_and_system = fields.split_whitespace().skip(11).take(2);
    Ok(user_and_system
        .map(str::parse::<u64>)
        .sum::<Result<u64, _>>()?)
}

async fn beside_heavy_queries(service: &Service) -> Result<()> {
    let mut session = service.connect().await?;
    let alone = median(&mut session, TRIVIAL, 201).await?;
    for (name, sql) in [("sorts", SORT), ("joins that match nothing", RUNAWAY)] {
        let mut others = try_join_all([service.connect(), service.connect()]).await?;
        let heavy = others
            .iter_mut()
            .map(|session| repeat(session, sql).boxed_local());
        let beside = tokio::select! {
            (failed, ..) = select_all(heavy) => return failed,
            beside = median(&mut session, TRIVIAL, 201) => beside?,
        };
        let ratio = beside.div_duration_f64(alone);
        println!(
            "A trivial query: {alone:.1?} alone, {beside:.1?} beside two {name}: {ratio:.1}x."
        );
    }
    Ok(())
}

async fn repeat(session: &mut Session, sql: &str) -> Result<()> {
    loop {
        answer(session, sql, "").await?;
    }
}

async fn range_join(service: &Service, plain: &Path) -> Result<()> {
    let mut duckdb = start_duckdb(plain)?;
    let reports = (0..3).map(|_| duckdb.run(&RANGE_JOIN));
    let mut reports = reports.collect::<Result<Vec<_>>>()?;
    reports.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let mut session = service.connect().await?;
    answers::check(
        &answer(&mut session, RANGE_JOIN, "").await?.0,
        &reports[1].rows,
    )?;
    let ours = median(&mut session, RANGE_JOIN, 3).await?.as_secs_f64();
    let theirs = reports[1].seconds;
    println!(
        "A range join: {ours:.2} s, and {theirs:.2} s in DuckDB: {:.2}x.",
        ours / theirs
    );
    Ok(())
}

async fn wide_tables(service: &Service) -> Result<()> {
    let mut session = service.connect().await?;
    let first_row = WIDTHS.map(|width| format!("SELECT * FROM wide{width} LIMIT 1"));
    let sums = WIDTHS.map(|width| {
        let sums: Vec<_> = (0..width).map(|column| format!("sum(c{column})")).collect();
        format!("SELECT {} FROM wide{width}", sums.join(", "))
    });
    for (name, [narrow, wide]) in [("The first row", first_row), ("A sum of each column", sums)] {
        let narrow = median(&mut session, &narrow, 3).await?;
        let wide = median(&mut session, &wide, 1).await?;
        let ratio = wide.div_duration_f64(narrow);
        println!("{name}: {narrow:.2?} for 1,000 columns, {wide:.2?} for 5,000: {ratio:.1}x.");
    }
    Ok(())
}
