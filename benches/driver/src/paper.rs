//! Repeats the study of Polars in SGX2 on this engine: what the enclave adds to queries and to
//! loading.
//!
//! The ladder's rungs are native code on plain files, native code on the encrypted ones, and the
//! enclave.

mod report;
mod store;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use enclave_query_workload::Mode;
use serde::Serialize;

use self::store::Store;
use crate::data::Data;
use crate::race::{Entrant, Work, race};
use crate::results::{self, Platform, Trial};
use crate::set_up::{SetUp, Site};

#[derive(clap::Args, Serialize)]
pub(crate) struct Args {
    /// The benchmark program, built for Linux. Without it, the enclave is the only rung
    #[arg(long, value_name = "PATH", hide = true)]
    #[serde(skip)]
    native: Option<PathBuf>,
    /// What to measure [default: all]
    #[arg(long, value_enum, value_delimiter = ',')]
    #[serde(skip)]
    parts: Vec<Part>,
    /// Give every comment this many characters, in the parts that do not sweep them
    #[arg(long, value_parser = width())]
    width: Option<u16>,
    /// The widths that are swept
    #[arg(long, value_delimiter = ',', default_value = "80,130,200,400", value_parser = width())]
    #[serde(skip)]
    widths: Vec<u16>,
    /// At those widths, run no query
    #[arg(long)]
    #[serde(skip)]
    load_only: bool,
    /// The batch sizes that are swept
    #[arg(long, value_delimiter = ',', default_value = "2048,8192,32768")]
    #[serde(skip)]
    batch_sizes: Vec<std::num::NonZeroU32>,
    /// The slow store's latency, in ms
    #[arg(long, default_value_t = 30)]
    #[serde(skip)]
    latency: u16,
    #[command(flatten)]
    #[serde(flatten)]
    set_up: SetUp,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Loading, and cold queries, on each rung
    Lazy,
    /// The same, with the enclave at a tenth of the scale as one more engine
    Growth,
    /// Loading every table into memory, and queries on those copies, on each rung
    Eager,
    /// The lazy part at each width of the comments
    Widths,
    /// Loading from an S3 server on loopback, with latency and without
    Latency,
    /// Cold queries on each rung, on 1, 2, 4 and so on up to --threads
    Threads,
    /// Cold queries in the enclave, at each batch size
    Batches,
}

/// Times one trial, of this name.
type Timer<'a> = dyn FnMut(&str, Vec<Entrant>, Work) -> Result<()> + 'a;

fn width() -> clap::builder::RangedI64ValueParser<u16> {
    clap::value_parser!(u16).range(1..=4000)
}

impl Args {
    pub(crate) fn run(self) -> Result<()> {
        let site = self.set_up.site(Data {
            width: self.width,
            ..self.set_up.data()
        })?;
        let is_default = |part: &Part| match part {
            Part::Lazy => self.set_up.scale < 0.1,
            Part::Growth => self.set_up.scale >= 0.1,
            Part::Latency => !self.set_up.is_remote(),
            _ => true,
        };
        let defaults: Vec<_> = Part::value_variants()
            .iter()
            .copied()
            .filter(is_default)
            .collect();
        let mut trials = Vec::new();
        for &part in if self.parts.is_empty() {
            &defaults
        } else {
            &self.parts
        } {
            self.measure(part, &site, &mut |name, entrants, work| {
                eprintln!("Measuring {name}");
                let trial = Trial {
                    name: name.to_owned(),
                    series: race(entrants, work, self.set_up.runs)?,
                };
                report::print(
                    &trial,
                    matches!(part, Part::Lazy | Part::Growth | Part::Eager),
                );
                trials.push(trial);
                Ok(())
            })?;
        }
        results::save(
            &self.set_up.output(site.plain.join("paper.json")),
            &self,
            &trials,
        )
    }

    fn measure(&self, part: Part, site: &Site, time: &mut Timer) -> Result<()> {
        let threads = self.set_up.threads;
        let enclave = |name: &str, command, site: &Site| {
            Entrant::start(
                name,
                self.set_up.platform(),
                command,
                Some(Mode::Cold),
                &site.data,
            )
        };
        match part {
            Part::Lazy => time(
                "lazy",
                self.ladder(site, Mode::Cold, threads, "")?,
                Work::Both,
            ),
            Part::Growth => {
                let small = self.set_up.site(Data {
                    scale: site.data.scale / 10.0,
                    ..site.data.clone()
                })?;
                let mut entrants = self.ladder(site, Mode::Cold, threads, "")?;
                entrants.push(enclave(
                    &format!("enclave, SF {}", small.data.scale),
                    small.enclave(threads),
                    &small,
                )?);
                time("lazy", entrants, Work::Both)
            }
            Part::Eager => time(
                "eager",
                self.ladder(site, Mode::Eager, threads, "")?,
                Work::Both,
            ),
            Part::Widths => self.widths.iter().try_for_each(|&width| {
                let wide = self.set_up.site(Data {
                    width: Some(width),
                    ..site.data.clone()
                })?;
                let work = if self.load_only {
                    Work::Load
                } else {
                    Work::Both
                };
                time(
                    &format!("width {width}"),
                    self.ladder(&wide, Mode::Cold, threads, "")?,
                    work,
                )
            }),
            Part::Latency => {
                ensure!(
                    !self.set_up.is_remote(),
                    "the latency part serves a local folder: leave out --storage"
                );
                let host = site.owner.with_storage(store::URL)?;
                let through = |latency: u16| {
                    let mut command = site.enclave_on(&host, threads);
                    Store::start(site.owner.storage(), Duration::from_millis(latency.into()))?
                        .configure(&mut command);
                    enclave(&format!("enclave, {latency} ms"), command, site)
                };
                time(
                    "latency",
                    vec![through(0)?, through(self.latency)?],
                    Work::Load,
                )
            }
            Part::Threads => {
                let counts = (0..16)
                    .map(|power| 1 << power)
                    .take_while(|&count| count < threads)
                    .chain([threads]);
                let ladders = counts
                    .map(|count| self.ladder(site, Mode::Cold, count, &format!(" on {count}")));
                time(
                    "threads",
                    ladders
                        .collect::<Result<Vec<_>>>()?
                        .into_iter()
                        .flatten()
                        .collect(),
                    Work::Queries,
                )
            }
            Part::Batches => {
                let with = |rows: &std::num::NonZeroU32| {
                    let mut command = site.enclave(threads);
                    command.args(["--batch-size", &rows.to_string()]);
                    enclave(&format!("enclave, {rows} rows"), command, site)
                };
                time(
                    "batch size",
                    self.batch_sizes.iter().map(with).collect::<Result<_>>()?,
                    Work::Queries,
                )
            }
        }
    }

    fn ladder(&self, site: &Site, mode: Mode, threads: u16, suffix: &str) -> Result<Vec<Entrant>> {
        let mut rungs = Vec::new();
        if let Some(program) = &self.native {
            let mut plain = site.native(program, threads);
            plain.arg("--plain").arg(&site.plain);
            rungs.push(("native plain", Platform::Native, plain));
            rungs.push((
                "native encrypted",
                Platform::Native,
                site.native(program, threads),
            ));
        }
        rungs.push(("enclave", self.set_up.platform(), site.enclave(threads)));
        let start = |(name, platform, command)| {
            Entrant::start(
                &format!("{name}{suffix}"),
                platform,
                command,
                Some(mode),
                &site.data,
            )
        };
        rungs.into_iter().map(start).collect()
    }
}
