//! The suites of queries that are timed, and the tables and answers of those that Python generates.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use enclave_query_sdk::Run;
use serde::{Deserialize, Serialize};

use crate::answers::Rows;

/// The text of a null in a [`Query`]'s rows.
pub(crate) const NULL: &str = "NULL";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Suite {
    /// The 22 queries of TPC-H
    Tpch,
    /// The 99 queries of TPC-DS
    Tpcds,
    /// Groups, joins and windows in the shape of the H2O benchmark's
    H2o,
    /// ClickBench's queries, on made-up rows. It needs --clickbench
    Clickbench,
}

/// A suite's tables and queries.
pub(crate) struct Generated {
    /// The folder of the plain tables, which is kept beside the images for the next run.
    pub(crate) plain: PathBuf,
    pub(crate) queries: Vec<Query>,
}

/// A query, and DuckDB's answer.
#[derive(Deserialize)]
pub(crate) struct Query {
    pub(crate) number: usize,
    pub(crate) sql: String,
    /// The same with every tie broken, if `sql` has several right answers. The rows are then its.
    pub(crate) untied: Option<String>,
    pub(crate) rows: Rows,
}

impl Suite {
    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Tpch => "TPC-H",
            Self::Tpcds => "TPC-DS",
            Self::H2o => "H2O-shaped",
            Self::Clickbench => "ClickBench",
        }
    }
}

impl Generated {
    pub(crate) fn tpcds(scale: f64) -> Result<Self> {
        let path = std::env::var_os("ENCLAVE_QUERY_TPCDS_PATH");
        let mut python = Command::new("python3");
        python.env("PATH", path.context("run this through `cargo xtask`")?);
        Self::by(python, "tpcds", scale, None)
    }

    pub(crate) fn h2o(scale: f64) -> Result<Self> {
        Self::by(Command::new("python3"), "h2o", scale, None)
    }

    /// `copy` is a copy of the repository ClickHouse/ClickBench.
    pub(crate) fn clickbench(scale: f64, copy: &Path) -> Result<Self> {
        for file in ["duckdb/create.sql", "duckdb/queries.sql"] {
            fs::metadata(copy.join(file))
                .with_context(|| format!("{} has no {file}", copy.display()))?;
        }
        Self::by(Command::new("python3"), "clickbench", scale, Some(copy))
    }

    /// Keeps the queries with these numbers, or all if there are none.
    pub(crate) fn only(mut self, numbers: &[usize]) -> Result<Self> {
        let count = self.queries.len();
        if let Some(number) = numbers.iter().find(|number| !(1..=count).contains(number)) {
            anyhow::bail!("there is no query {number}: the suite has {count}");
        }
        self.queries
            .retain(|query| numbers.is_empty() || numbers.contains(&query.number));
        Ok(self)
    }

    fn by(mut python: Command, name: &str, scale: f64, source: Option<&Path>) -> Result<Self> {
        let plain = crate::images()?
            .with_file_name(name)
            .join(scale.to_string());
        let answers = plain.join("answers.json");
        if !answers.exists() {
            eprintln!("Generating the tables, and DuckDB's answers");
            fs::create_dir_all(&plain)?;
            python
                .args([format!("benches/{name}.py"), scale.to_string()])
                .arg(&plain)
                .args(source)
                .run()?;
        }
        let queries = serde_json::from_slice(&fs::read(&answers)?)?;
        Ok(Self { plain, queries })
    }
}
