//! In the enclave: runs TPC-H. It prints answers and times, so the host sees them.
//!
//! With no argument it runs each query once, cold. With `--driven` it does the jobs that it reads
//! from stdin. Built for Linux it is the native baseline, and `--plain FOLDER` then makes it read
//! plain files.
#![forbid(unsafe_code)]

mod encrypted;
#[cfg(not(target_env = "sgx"))]
mod plain;

use std::error::Error;
use std::time::Instant;

use enclave_query::arrow::array::{AsArray, RecordBatch};
use enclave_query::arrow::datatypes::Int64Type;
use enclave_query::arrow::util::display::array_value_to_string;
use enclave_query::{Engine, Result, Statistics};
use enclave_query_workload::{Job, Mode, Report, queries};

const SUPPLIERS_AT_SCALE_1: f64 = 10_000.0;

/// The eight tables, and an engine that reads them.
trait Tables {
    fn query(&self, sql: &str, mode: Mode) -> Result<(Vec<RecordBatch>, Statistics)>;
    /// Does [`Job::Load`], but for timing it.
    fn load(&self) -> Result<Report>;
    /// Does [`Job::Keep`].
    fn keep(&mut self) -> Result<()>;
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut builder = Engine::builder();
    if let Some(threads) = value_of("--threads") {
        builder = builder.threads(threads.parse()?);
    }
    if let Some(rows) = value_of("--batch-size") {
        builder = builder.batch_size(rows.parse()?);
    }
    let mut tables: Box<dyn Tables> = match value_of("--plain") {
        #[cfg(not(target_env = "sgx"))]
        Some(folder) => Box::new(plain::Plain::new(builder, &folder)?),
        #[cfg(target_env = "sgx")]
        Some(_) => return Err("an enclave reads no plain file".into()),
        None => Box::new(encrypted::Encrypted::new(builder)?),
    };

    if std::env::args().any(|argument| argument == "--driven") {
        for line in std::io::stdin().lines() {
            let failed = |error: enclave_query::Error| Report {
                error: Some(error.kind().to_string()),
                ..Report::default()
            };
            let report = run(&mut *tables, &serde_json::from_str(&line?)?).unwrap_or_else(failed);
            println!("{}", serde_json::to_string(&report)?);
        }
        return Ok(());
    }
    println!("query    rows        ms  MiB read  exits");
    for number in queries::NUMBERS {
        let Report {
            rows,
            seconds,
            bytes_read,
            exits,
            ..
        } = run(&mut *tables, &Job::Query(number, Mode::Cold))?;
        let mebibytes = bytes_read as f64 / f64::from(1 << 20);
        println!(
            "Q{number:<4} {:>7} {:>9.1} {mebibytes:>9.1} {exits:>6}",
            rows.len(),
            seconds * 1e3
        );
    }
    Ok(())
}

fn value_of(flag: &str) -> Option<String> {
    std::env::args()
        .skip_while(|argument| argument != flag)
        .nth(1)
}

fn run(tables: &mut dyn Tables, job: &Job) -> Result<Report> {
    let start = Instant::now();
    let report = match *job {
        Job::Query(number, mode) => return query(tables, "", number, mode),
        Job::Explain(number, mode) => return query(tables, "EXPLAIN ANALYZE ", number, mode),
        Job::Ready => scale(tables).map(|_| Report::default())?,
        Job::Load => tables.load()?,
        Job::Keep => tables.keep().map(|()| Report::default())?,
    };
    Ok(Report {
        seconds: start.elapsed().as_secs_f64(),
        ..report
    })
}

fn query(tables: &dyn Tables, prefix: &str, number: usize, mode: Mode) -> Result<Report> {
    let sql = format!(
        "{prefix}{}",
        queries::sql(number, scale(tables)?).unwrap_or_default()
    );
    let start = Instant::now();
    let (
        batches,
        Statistics {
            bytes_read, exits, ..
        },
    ) = tables.query(&sql, mode)?;
    let seconds = start.elapsed().as_secs_f64();
    Ok(Report {
        error: None,
        rows: text(&batches)?,
        seconds,
        bytes_read,
        exits,
    })
}

fn scale(tables: &dyn Tables) -> Result<f64> {
    let (batches, _) = tables.query("SELECT count(*) FROM supplier", Mode::Cold)?;
    Ok(batches[0].column(0).as_primitive::<Int64Type>().value(0) as f64 / SUPPLIERS_AT_SCALE_1)
}

fn text(batches: &[RecordBatch]) -> Result<Vec<Vec<String>>> {
    let row = |(batch, row): (&RecordBatch, usize)| {
        batch
            .columns()
            .iter()
            .map(|column| array_value_to_string(column, row))
            .collect()
    };
    let rows = batches
        .iter()
        .flat_map(|batch| (0..batch.num_rows()).map(move |row| (batch, row)));
    Ok(rows.map(row).collect::<Result<_, _>>()?)
}

/// Does the work on the engine's threads, so that the calling one is not one more.
fn on_threads<T: Send + 'static>(
    engine: &Engine,
    work: impl Future<Output = T> + Send + 'static,
) -> T {
    use enclave_query::datafusion::common::runtime::SpawnedTask;
    engine.block_on(async {
        SpawnedTask::spawn(work)
            .join_unwind()
            .await
            .expect("nothing cancels the task")
    })
}
