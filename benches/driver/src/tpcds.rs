//! Runs the 99 queries of TPC-DS in the service, over published tables, and compares the answers
//! with DuckDB's.

use anyhow::{Result, ensure};

use crate::answers;
use crate::owner::Owner;
use crate::service::{Service, answer};
use crate::suite::{Generated, NULL, Query};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The TPC-DS scale factor
    #[arg(long, default_value_t = 1.0, value_parser = crate::parse_scale)]
    scale: f64,
    /// Run only these queries
    #[arg(long, value_name = "NUMBERS", value_delimiter = ',')]
    only: Vec<usize>,
}

impl Args {
    pub(crate) fn run(self) -> Result<()> {
        let Generated { plain, queries } = Generated::tpcds(self.scale)?.only(&self.only)?;
        let owner = Owner::create(&plain.join("owner"), true, None)?;
        owner.publish(&plain, "snappy")?;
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
            ..
        } in &queries
        {
            let outcome = runtime.block_on(answer(&mut session, sql, NULL));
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
