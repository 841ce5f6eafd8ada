//! Times TPC-H in the enclave and in other engines, on the same rows and threads.

use std::process::Command;

use anyhow::Result;
use enclave_query_workload::{Mode, queries};
use serde::Serialize;

use crate::data::{Data, Layout};
use crate::race::{Entrant, Work, race};
use crate::results::{self, Platform, Series, Trial};
use crate::set_up::SetUp;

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
    /// Leave this engine out. It may be repeated
    #[arg(long, value_name = "ENGINE", value_parser = PEERS)]
    #[serde(skip)]
    without: Vec<String>,
    /// Also time the TPC-H image of another build, such as a release's
    #[arg(long, value_name = "FILE.sgxs")]
    #[serde(skip)]
    beside: Option<std::path::PathBuf>,
    /// How the other engines' files are encoded
    #[arg(long, value_enum, default_value_t = Layout::Published)]
    layout: Layout,
    #[command(flatten)]
    #[serde(flatten)]
    set_up: SetUp,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Field {
    /// Stock DataFusion
    Datafusion,
    /// DuckDB, Polars and stock DataFusion
    Peers,
}

impl Args {
    pub(crate) fn run(self) -> Result<()> {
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
            .filter(|name| !self.without.iter().any(|left_out| left_out == *name))
            .map(|name| {
                let mut python = Command::new("python3");
                python
                    .args([
                        "benches/peers.py",
                        name,
                        &set_up.threads.to_string(),
                        &set_up.codec,
                    ])
                    .arg(&plain);
                Entrant::start(name, Platform::Native, python, None, &site.data)
            });
        let series = race(
            ours.chain(other_build)
                .chain(peers)
                .collect::<Result<_>>()?,
            Work::Queries,
            set_up.runs,
        )?;
        print(&series);
        let trial = Trial {
            name: "peers".to_owned(),
            series,
        };
        results::save(
            &set_up.output(site.plain.join("peers.json")),
            &self,
            &[trial],
        )
    }
}

fn print(engines: &[Series]) {
    let row = |label: &str, cell: &dyn Fn(&Series) -> String, last: &str| {
        let cells: String = engines
            .iter()
            .map(|engine| format!("{:>1$}", cell(engine), engine.name.len().max(7) + 2))
            .collect();
        println!("{label:<12}{cells}{last:>12}");
    };
    let mean = |engine: &Series| engine.mean().unwrap_or(f64::NAN);
    let platform = engines[0].platform;
    println!(
        "\nMedian times in ms. The enclave is {platform}, and the others are native. Every answer was checked."
    );
    row("query", &|engine| engine.name.clone(), "cold exits");
    for query in queries::NUMBERS {
        let exits = engines[0].queries[&query].exits.to_string();
        row(
            &format!("Q{query}"),
            &|engine| format!("{:.1}", engine.queries[&query].median()),
            &exits,
        );
    }
    row("geo. mean", &|engine| format!("{:.1}", mean(engine)), "");
    for ours in engines
        .iter()
        .filter(|engine| engine.name.starts_with("enclave"))
    {
        let label = ours.name.replace("enclave, ", "") + " / it";
        row(
            &label,
            &|engine| format!("{:.3}x", mean(ours) / mean(engine)),
            "",
        );
    }
}
