//! Runs the 99 queries of TPC-DS in the service, over published tables, and compares the answers
//! with DuckDB's.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use enclave_query_sdk::Run;
use serde::Deserialize;

use crate::answers::{self, Rows};
use crate::owner::Owner;
use crate::service::{Service, answer};

const QUERIES: usize = 99;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The TPC-DS scale factor
    #[arg(long, default_value_t = 1.0, value_parser = crate::parse_scale)]
    scale: f64,
    /// Run only these queries
    #[arg(long, value_name = "NUMBERS", value_delimiter = ',')]
    only: Vec<usize>,
}

/// A query, and DuckDB's answer.
#[derive(Deserialize)]
struct Query {
    number: usize,
    sql: String,
    rows: Rows,
}

impl Args {
    pub(crate) fn run(self) -> Result<()> {
        let (plain, mut queries) = generate(self.scale)?;
        queries.retain(|query| self.only.is_empty() || self.only.contains(&query.number));
        let owner = publish(&plain)?;
        let broker = owner.start_broker()?;
        let service = Service::start(&owner, &broker, &[], None)?;

        let runtime = tokio::runtime::Runtime::new()?;
        let mut session = runtime.block_on(service.connect())?;
        let mut different = Vec::new();
        println!("query   rows  seconds");
        for Query {
            number,
            sql,
            rows: expected,
        } in &queries
        {
            let outcome = runtime.block_on(answer(&mut session, sql, "NULL"));
            match outcome.and_then(|(rows, statistics)| {
                answers::check(&rows, expected).map(|()| statistics.elapsed)
            }) {
                Ok(elapsed) => println!(
                    "Q{number:<4} {:>6} {:>8.2}",
                    expected.len(),
                    elapsed.as_secs_f64()
                ),
                Err(error) => {
                    println!("Q{number:<4} DIFFERS: {error:#}");
                    different.push(number);
                }
            }
        }
        println!(
            "\nSimulated. {} of {} agree with DuckDB.",
            queries.len() - different.len(),
            queries.len()
        );
        ensure!(different.is_empty(), "these differ: {different:?}");
        Ok(())
    }
}

/// Returns the folder of the plain tables, which is kept beside the images for the next run, and
/// the queries.
fn generate(scale: f64) -> Result<(PathBuf, Vec<Query>)> {
    let folder = crate::images()?
        .with_file_name("tpcds")
        .join(scale.to_string());
    let answers = folder.join("answers.json");
    if !answers.exists() {
        eprintln!("Generating the tables, and DuckDB's answers");
        fs::create_dir_all(&folder)?;
        Command::new("python3")
            .args(["benches/tpcds.py", &scale.to_string()])
            .arg(&folder)
            .run()?;
    }
    let queries: Vec<Query> = serde_json::from_slice(&fs::read(&answers)?)?;
    ensure!(
        queries.len() == QUERIES,
        "{} has {} queries",
        answers.display(),
        queries.len()
    );
    Ok((folder, queries))
}

fn publish(plain: &Path) -> Result<Owner> {
    let owner = Owner::create(&plain.join("owner"), true, None)?;
    for entry in fs::read_dir(plain)? {
        let file = entry?.path();
        if file
            .extension()
            .is_some_and(|extension| extension == "parquet")
        {
            owner
                .command(["publish"])
                .arg(file.file_stem().context("no name")?)
                .arg(&file)
                .read()?;
        }
    }
    Ok(owner)
}
