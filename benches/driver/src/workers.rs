//! TPC-H on several worker enclaves, each a process of its own, with nothing cached.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use enclave_query_client::{Session, Statistics};
use enclave_query_sdk::Run;
use enclave_query_workload::queries;

use crate::answers::{self, Rows};
use crate::data;
use crate::memory::untied;
use crate::owner::Owner;
use crate::server::Server;
use crate::service::{Service, answer};

const CODEC: &str = "snappy";
const FORCE_WORKERS: &str = "SET enclave_query.force_workers = true";
const COLD: [&str; 2] = ["--cache", "0"];
const ONE_THREAD: [&str; 4] = ["--cache", "0", "--threads", "1"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many worker enclaves
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(2..=32))]
    workers: u8,
    /// The TPC-H scale factor. At 1, the answers are checked against the specification's
    #[arg(long, default_value_t = 1.0, value_parser = crate::parse_scale)]
    scale: f64,
    /// How many runs of each query count, after one that does not. The median is taken
    #[arg(long, default_value_t = 5, requires = "speed_up", value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Run these queries [default: all 22]
    #[arg(long, value_name = "NUMBERS", value_delimiter = ',', value_parser = clap::value_parser!(u8).range(1..=22))]
    only: Vec<u8>,
    /// Use the workers even where the coordinator expects to be quicker alone
    #[arg(long, requires = "speed_up")]
    force: bool,
    /// Time one-thread workers, each pinned to a core, against one such enclave alone
    #[arg(long, hide = true)]
    speed_up: bool,
}

/// A coordinator and its workers.
struct Cluster {
    coordinator: Service,
    _workers: Vec<Service>,
}

impl Args {
    pub(crate) fn run(self) -> Result<()> {
        println!(
            "1. Publish TPC-H at scale factor {}, and start the owner's broker",
            self.scale
        );
        let owner = Owner::published(&data::generate(self.scale, CODEC)?, CODEC, true)?;
        owner.command(["policy", "approve", "--service"]).read()?;
        let broker = owner.start_broker()?;

        println!(
            "2. Launch {} workers and their coordinator, and run the queries",
            self.workers
        );
        let cluster = self.cluster(&owner, &broker)?;
        let runtime = tokio::runtime::Runtime::new()?;
        if self.speed_up {
            let alone = Service::start(&owner, &broker, &ONE_THREAD, Some(0))?;
            runtime.block_on(async {
                self.race([alone.connect().await?, cluster.coordinator.connect().await?])
                    .await
            })?;
        } else {
            runtime.block_on(async { self.show(cluster.coordinator.connect().await?).await })?;
        }
        println!("   These times are the simulator's, not SGX hardware's.");
        if self.scale == 1.0 {
            println!(
                "   All {} answers match the TPC-H reference.",
                self.numbers().count()
            );
        }
        Ok(())
    }

    fn numbers(&self) -> impl Iterator<Item = usize> {
        queries::NUMBERS
            .filter(|&number| self.only.is_empty() || self.only.contains(&(number as u8)))
    }

    fn cluster(&self, owner: &Owner, broker: &Server) -> Result<Cluster> {
        let count = usize::from(self.workers);
        let cores = std::thread::available_parallelism()?.get();
        ensure!(
            !self.speed_up || count <= cores,
            "{count} workers need as many cores, and there are {cores}"
        );
        let limits: &[&str] = if self.speed_up { &ONE_THREAD } else { &COLD };
        let start = |core| {
            Service::start(
                owner,
                broker,
                &[limits, &["--worker"]].concat(),
                self.speed_up.then_some(core),
            )
        };
        let workers = (0..count).map(start).collect::<Result<Vec<_>>>()?;
        let addresses = workers
            .iter()
            .map(|worker| &*worker.server.address)
            .collect::<Vec<_>>()
            .join(",");
        let coordinator = Service::start(
            owner,
            broker,
            &[limits, &["--workers", &addresses]].concat(),
            None,
        )?;
        Ok(Cluster {
            coordinator,
            _workers: workers,
        })
    }

    async fn show(&self, mut session: Session) -> Result<()> {
        answer(&mut session, FORCE_WORKERS, "").await?;
        println!(
            "\n   query    rows   time (ms)     shuffled   each worker's share of the bytes read"
        );
        for number in self.numbers() {
            let (ms, rows, cost) = self.query(&mut session, number).await?;
            let share =
                |bytes: u64| format!("{:>4.0}%", 100.0 * bytes as f64 / cost.bytes_read as f64);
            let shares: String = cost
                .workers
                .iter()
                .map(|worker| share(worker.bytes_read))
                .collect();
            let shares = if shares.is_empty() {
                " the coordinator ran it alone"
            } else {
                &shares
            };
            println!(
                "   Q{number:<4} {:>7} {ms:>11.1} {:>12}  {shares}",
                rows.len(),
                shuffled(&cost)
            );
        }
        println!("\n   Q1 and Q6 read only lineitem.");
        Ok(())
    }

    /// The two take turns, so a change in the machine's load touches them alike.
    async fn race(&self, mut sessions: [Session; 2]) -> Result<()> {
        if self.force {
            answer(&mut sessions[1], FORCE_WORKERS, "").await?;
        }
        println!(
            "\n   query   one (ms)   {} workers (ms)   speed-up         read     shuffled",
            self.workers
        );
        let mut logarithms = Vec::new();
        for number in self.numbers() {
            let mut times = [Vec::new(), Vec::new()];
            let mut cost = Statistics::default();
            for _ in 0..=self.runs {
                let (one, expected, _) = self.query(&mut sessions[0], number).await?;
                let (several, actual, statistics) = self.query(&mut sessions[1], number).await?;
                answers::check(&actual, &expected)
                    .with_context(|| format!("Q{number} differs on the workers"))?;
                times
                    .iter_mut()
                    .zip([one, several])
                    .for_each(|(times, ms)| times.push(ms));
                cost = statistics;
            }
            let [one, several] = times.map(|mut times| {
                times[1..].sort_by(f64::total_cmp);
                times[times.len() / 2]
            });
            let speed_up = one / several;
            let read = ByteSize(cost.bytes_read).to_string();
            let shuffled = shuffled(&cost);
            println!(
                "   Q{number:<4} {one:>10.1} {several:>16.1} {speed_up:>9.2}x {read:>12} {shuffled:>12}"
            );
            logarithms.push(speed_up.ln());
        }
        let mean = (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp();
        println!("\n   The geometric mean of the speed-ups is {mean:.2}x.");
        Ok(())
    }

    /// The time that the analyst waits, in ms, the answer, and its cost.
    async fn query(&self, session: &mut Session, number: usize) -> Result<(f64, Rows, Statistics)> {
        let sql = untied(number, self.scale)?;
        let start = Instant::now();
        let (rows, cost) = answer(session, &sql, "")
            .await
            .with_context(|| format!("Q{number} failed"))?;
        let ms = start.elapsed().as_secs_f64() * 1e3;
        let left_out = cost
            .workers
            .iter()
            .find_map(|worker| worker.left_out.as_ref());
        ensure!(
            left_out.is_none(),
            "Q{number} ran without a worker: {}",
            left_out.map_or("", |reason| reason)
        );
        if self.scale == 1.0 {
            answers::check_reference(number, &rows)
                .with_context(|| format!("Q{number} is wrong"))?;
        }
        Ok((ms, rows, cost))
    }
}

fn shuffled(cost: &Statistics) -> String {
    ByteSize(
        cost.workers
            .iter()
            .map(|worker| worker.bytes_shuffled)
            .sum(),
    )
    .to_string()
}
