//! Times suites of queries in the enclave and in other engines, on the same rows and threads.

mod served;
mod table;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use enclave_query_workload::Mode;
use serde::Serialize;

use crate::data::{Data, Layout};
use crate::race::{Entrant, Work, race};
use crate::results::{self, Platform, Series, Trial};
use crate::set_up::SetUp;
use crate::suite::{Generated, Suite};

const PEERS: [&str; 5] = [
    "DataFusion",
    "DuckDB",
    "DuckDB, encrypted",
    "Polars",
    "Polars, in memory",
];

#[derive(clap::Args, Serialize)]
pub(crate) struct Args {
    /// Whom to compare with
    #[arg(value_enum, default_value_t = Field::Datafusion)]
    #[serde(skip)]
    field: Field,
    /// What to time [default: for peers, all that can run; else tpch]
    #[arg(long, value_enum, value_delimiter = ',')]
    suites: Vec<Suite>,
    /// A copy of the repository ClickHouse/ClickBench
    #[arg(long, value_name = "FOLDER")]
    #[serde(skip)]
    clickbench: Option<PathBuf>,
    /// Time only these queries of the suites other than TPC-H
    #[arg(long, value_name = "NUMBERS", value_delimiter = ',')]
    #[serde(skip)]
    only: Vec<usize>,
    /// Leave this engine out. It may be repeated
    #[arg(long, value_name = "ENGINE", value_parser = PEERS)]
    #[serde(skip)]
    without: Vec<String>,
    /// Also time the TPC-H image of another build, such as a release's
    #[arg(long, value_name = "FILE.sgxs")]
    #[serde(skip)]
    beside: Option<PathBuf>,
    /// How the other engines' files of TPC-H are encoded
    #[arg(long, value_enum, default_value_t = Layout::Own)]
    layout: Layout,
    #[command(flatten)]
    #[serde(flatten)]
    set_up: SetUp,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Field {
    /// Stock DataFusion
    Datafusion,
    /// DuckDB and, on TPC-H, Polars and stock DataFusion
    Peers,
}

impl Args {
    pub(crate) fn run(mut self) -> Result<()> {
        if self.suites.is_empty() {
            self.suites = self.default_suites();
        }
        let mut trials = Vec::new();
        for &suite in &self.suites {
            let trial = Trial {
                name: suite.title().to_owned(),
                series: self.time(suite)?,
            };
            table::print(&trial);
            trials.push(trial);
        }
        let output = crate::images()?.with_file_name("peers.json");
        results::save(&self.set_up.output(output), &self, &trials)
    }

    fn default_suites(&self) -> Vec<Suite> {
        match (self.field, &self.clickbench) {
            (Field::Datafusion, _) => vec![Suite::Tpch],
            (Field::Peers, Some(_)) => {
                vec![Suite::Tpch, Suite::Tpcds, Suite::H2o, Suite::Clickbench]
            }
            (Field::Peers, None) => {
                eprintln!("ClickBench is left out: name a copy of it with --clickbench");
                vec![Suite::Tpch, Suite::Tpcds, Suite::H2o]
            }
        }
    }

    fn time(&self, suite: Suite) -> Result<Vec<Series>> {
        let scale = self.set_up.scale;
        let generated = match suite {
            Suite::Tpch => return self.time_tpch(),
            Suite::Tpcds => Generated::tpcds(scale)?,
            Suite::H2o => Generated::h2o(scale)?,
            Suite::Clickbench => {
                let copy = self.clickbench.as_ref();
                Generated::clickbench(scale, copy.context("that suite needs --clickbench")?)?
            }
        };
        let generated = generated.only(&self.only)?;
        let duckdb = self.takes_part("DuckDB").then(|| {
            let mut command = self.peer("DuckDB", &generated.plain);
            command.arg("--own-layout");
            command
        });
        served::time(&self.set_up, &generated, self.field == Field::Peers, duckdb)
    }

    fn time_tpch(&self) -> Result<Vec<Series>> {
        let set_up = &self.set_up;
        let site = set_up.site(set_up.data())?;
        let plain = Data {
            layout: self.layout,
            ..set_up.data()
        }
        .generate()?;
        let modes = [("enclave, cold", Mode::Cold), ("enclave, warm", Mode::Warm)];
        let (modes, peers) = if self.field == Field::Peers {
            (&modes[..], &PEERS[..])
        } else {
            (&modes[..1], &PEERS[..1])
        };

        let ours = modes.iter().map(|&(name, mode)| {
            Entrant::start(
                name,
                set_up.platform(),
                site.enclave(set_up.threads),
                Some(mode),
                &site.data,
            )
        });
        let other_build = self.beside.iter().flat_map(|image| {
            [
                ("other build, cold", Mode::Cold),
                ("other build, warm", Mode::Warm),
            ]
            .map(|(name, mode)| {
                let command = site.other_build(image, set_up.threads)?;
                Entrant::start(name, set_up.platform(), command, Some(mode), &site.data)
            })
        });
        let peers = peers
            .iter()
            .filter(|name| self.takes_part(name))
            .map(|name| {
                let mut command = self.peer(name, &plain);
                command.args((self.layout == Layout::Own).then_some("--own-layout"));
                Entrant::start(name, Platform::Native, command, None, &site.data)
            });
        race(
            ours.chain(other_build)
                .chain(peers)
                .collect::<Result<_>>()?,
            Work::Queries,
            set_up.runs,
        )
    }

    fn takes_part(&self, peer: &str) -> bool {
        !self.without.iter().any(|left_out| left_out == peer)
    }

    fn peer(&self, name: &str, plain: &Path) -> Command {
        let SetUp { threads, codec, .. } = &self.set_up;
        let mut python = Command::new("python3");
        python
            .args(["benches/peers.py", name, &threads.to_string(), codec])
            .arg(plain);
        python
    }
}
