//! Times several engines on the same work, and checks every answer.
//!
//! Each job runs in every engine before the next one does, so a change in the machine's load
//! touches them alike.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use enclave_query_workload::{Job, Mode, Report, queries};

use crate::answers::{self, Rows};
use crate::contender::Contender;
use crate::data::Data;
use crate::results::{Platform, Series};

pub(crate) struct Entrant {
    contender: Contender,
    /// How our program runs a query. Another engine is sent the SQL.
    mode: Option<Mode>,
    data: Data,
    series: Series,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Work {
    Queries,
    Load,
    Both,
}

impl Entrant {
    /// Starts an engine, and waits for its first answer.
    pub(crate) fn start(
        name: &str,
        platform: Platform,
        command: Command,
        mode: Option<Mode>,
        data: &Data,
    ) -> Result<Self> {
        let start = Instant::now();
        let mut contender = Contender::start(command)?;
        let ready = if mode.is_some() {
            contender.run(&Job::Ready)
        } else {
            contender.run(&"SELECT 1 FROM region")
        };
        ready.with_context(|| format!("cannot start {name}"))?;
        let series = Series::new(name, platform, data.scale, start.elapsed().as_secs_f64());
        Ok(Self {
            contender,
            mode,
            data: data.clone(),
            series,
        })
    }

    /// Runs a query, or with no number loads the tables.
    fn run(&mut self, query: Option<usize>) -> Result<Report> {
        match (query, self.mode) {
            (Some(number), Some(mode)) => self.contender.run(&Job::Query(number, mode)),
            (Some(number), None) => self.contender.run(&queries::sql(number, self.data.scale)),
            (None, Some(Mode::Eager)) => self.contender.run(&Job::Keep),
            (None, _) => self.contender.run(&Job::Load),
        }
    }
}

/// Makes one pass that does not count, and then `runs` that do.
pub(crate) fn race(mut entrants: Vec<Entrant>, work: Work, runs: u16) -> Result<Vec<Series>> {
    let load = (work != Work::Queries).then_some(None);
    let jobs: Vec<_> = load
        .into_iter()
        .chain(queries::NUMBERS.map(Some).filter(|_| work != Work::Load))
        .collect();
    for run in 0..=runs {
        eprintln!("Run {} of {}", run + 1, u32::from(runs) + 1);
        for &query in &jobs {
            let mut first: Option<(f64, String, Rows)> = None;
            // Each takes its turn at going first, when the processor's caches hold another query.
            let count = entrants.len();
            for turn in 0..count {
                let entrant = &mut entrants[(turn + usize::from(run)) % count];
                let name = entrant.series.name.clone();
                let job = query.map_or("loading".to_owned(), |n| format!("Q{n}"));
                let mut report = entrant
                    .run(query)
                    .with_context(|| format!("{name} failed on {job}"))?;
                if let Some(number) = query.filter(|_| entrant.data.has_reference()) {
                    answers::check_reference(number, &report.rows)
                        .with_context(|| format!("{name} is wrong on {job}"))?;
                }
                if query == Some(11) {
                    // Its order leaves ties, at larger scales.
                    report.rows.sort();
                }
                let (scale, other, rows) = first
                    .get_or_insert_with(|| (entrant.data.scale, name.clone(), report.rows.clone()));
                if *scale == entrant.data.scale {
                    answers::check(&report.rows, rows)
                        .with_context(|| format!("{name} and {other} differ on {job}"))?;
                }
                if run > 0 {
                    entrant.series.record(query, &report);
                }
            }
        }
    }
    Ok(entrants.into_iter().map(|entrant| entrant.series).collect())
}
