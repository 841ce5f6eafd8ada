//! Times TPC-H and TPC-DS with the tables of each `FROM` in other orders.

use std::ops::ControlFlow;

use anyhow::{Context, Result};
use enclave_query_client::Session;
use enclave_query_sdk::Run;
use enclave_query_workload::queries;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use sqlparser::ast::{Select, TableWithJoins, VisitMut, VisitorMut};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::Parser;

use crate::owner::Owner;
use crate::service::{Service, report};
use crate::suite::Generated;
use crate::{answers, data};

const CODEC: &str = "snappy";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The scale factor
    #[arg(long, default_value_t = 1.0, value_parser = crate::parse_scale)]
    scale: f64,
    /// How many random orders are timed, beside the written one and its reverse
    #[arg(long, default_value_t = 2)]
    shuffles: u64,
    /// How often each runs, after once that fills the cache. The least time is taken
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
}

/// Changes each list of tables.
struct Reorder<F>(F);

impl Args {
    pub(crate) fn run(self) -> Result<()> {
        let tpch = queries::NUMBERS.filter_map(|it| Some((it, queries::sql(it, self.scale)?)));
        let Generated { plain, queries } = Generated::tpcds(self.scale)?;
        let tpcds = queries.into_iter().map(|query| (query.number, query.sql));
        let suites = [
            ("TPC-H", data::generate(self.scale, CODEC)?, tpch.collect()),
            ("TPC-DS", plain, tpcds.collect::<Vec<_>>()),
        ];
        for (name, plain, queries) in suites {
            let owner = Owner::published(&plain, CODEC, true)?;
            owner.command(["policy", "approve", "--service"]).read()?;
            let broker = owner.start_broker()?;
            let service = Service::start(&owner, &broker, &["--time-limit", "30s"], None)?;
            println!(
                "\n{name}, simulated and warm: the times of its orders in ms, the written one first"
            );
            tokio::runtime::Runtime::new()?.block_on(self.suite(&service, &queries))?;
        }
        Ok(())
    }

    async fn suite(&self, service: &Service, queries: &[(usize, String)]) -> Result<()> {
        let mut session = service.connect().await?;
        let mut spreads = Vec::new();
        for (number, sql) in queries {
            let orders = self.orders(sql)?;
            if orders.len() == 1 {
                continue;
            }
            let mut times = self
                .time(&mut session, &orders)
                .await
                .with_context(|| format!("Q{number}"))?;
            let cells: String = times.iter().map(|ms| format!("{ms:>9.1}")).collect();
            times.sort_by(f64::total_cmp);
            let spread = times[times.len() - 1] / times[0];
            println!("Q{number:<3} {spread:>6.2}x {cells}");
            spreads.push((spread, number));
        }
        spreads.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (worst, number) = spreads.last().context("no query has a list of tables")?;
        println!(
            "Of {} queries, the slowest order takes {:.2}x the quickest's time at the median, and {worst:.2}x at most (Q{number}).",
            spreads.len(),
            spreads[spreads.len() / 2].0
        );
        Ok(())
    }

    /// Those that differ.
    fn orders(&self, sql: &str) -> Result<Vec<String>> {
        let mut orders = vec![reordered(sql, |_| {})?];
        let mut others = vec![reordered(sql, <[_]>::reverse)?];
        for seed in 0..self.shuffles {
            let mut random = StdRng::seed_from_u64(seed);
            others.push(reordered(sql, |tables| tables.shuffle(&mut random))?);
        }
        for other in others {
            if !orders.contains(&other) {
                orders.push(other);
            }
        }
        Ok(orders)
    }

    /// The orders take turns, and must all give one answer.
    async fn time(&self, session: &mut Session, orders: &[String]) -> Result<Vec<f64>> {
        // A `*` lists its columns in the order of the tables.
        let unordered = |mut rows: answers::Rows| {
            rows.iter_mut().for_each(|row| row.sort());
            rows.sort();
            rows
        };
        let expected = report(session, &orders[0], "").await?.rows;
        let mut times = vec![f64::MAX; orders.len()];
        for _ in 0..self.runs {
            for (sql, least) in orders.iter().zip(&mut times) {
                let report = report(session, sql, "").await?;
                answers::check(&report.rows, &expected).or_else(|_| {
                    answers::check(&unordered(report.rows), &unordered(expected.clone()))
                })?;
                *least = least.min(1e3 * report.seconds);
            }
        }
        Ok(times)
    }
}

fn reordered(sql: &str, change: impl FnMut(&mut [TableWithJoins])) -> Result<String> {
    let mut statement = Parser::new(&GenericDialect)
        .try_with_sql(sql)?
        .parse_statement()?;
    let _ = statement.visit(&mut Reorder(change));
    Ok(statement.to_string())
}

impl<F: FnMut(&mut [TableWithJoins])> VisitorMut for Reorder<F> {
    type Break = ();

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        self.0(&mut select.from);
        ControlFlow::Continue(())
    }
}
