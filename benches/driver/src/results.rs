//! What a benchmark measured, and its file and chart.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use enclave_query_sdk::Run;
use enclave_query_workload::Report;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Platform {
    Native,
    Simulated,
    Hardware,
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Engines that ran by turns, and so can be compared.
#[derive(Serialize)]
pub(crate) struct Trial {
    pub(crate) name: String,
    pub(crate) series: Vec<Series>,
}

/// One engine's runs that count.
#[derive(Serialize)]
pub(crate) struct Series {
    pub(crate) name: String,
    pub(crate) platform: Platform,
    pub(crate) scale: f64,
    /// From the start of the process to its first answer.
    pub(crate) launch_ms: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) load: Option<Runs>,
    pub(crate) queries: BTreeMap<usize, Runs>,
}

#[derive(Default, Serialize)]
pub(crate) struct Runs {
    ms: Vec<f64>,
    /// The most of any run.
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) exits: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) bytes_read: u64,
}

impl Series {
    pub(crate) fn new(name: &str, platform: Platform, scale: f64, launch: f64) -> Self {
        Self {
            name: name.to_owned(),
            platform,
            scale,
            launch_ms: ms(launch),
            load: None,
            queries: BTreeMap::new(),
        }
    }

    pub(crate) fn record(&mut self, query: Option<usize>, report: &Report) {
        let runs = match query {
            Some(number) => self.queries.entry(number).or_default(),
            None => self.load.get_or_insert_default(),
        };
        runs.ms.push(ms(report.seconds));
        (runs.exits, runs.bytes_read) = (
            runs.exits.max(report.exits),
            runs.bytes_read.max(report.bytes_read),
        );
    }

    /// The geometric mean of the queries' times, in ms.
    pub(crate) fn mean(&self) -> Option<f64> {
        geometric_mean(self.queries.values())
    }

    /// 3600 times the scale factor, over the geometric mean in seconds of the queries, and of the
    /// load if asked.
    pub(crate) fn power(&self, with_load: bool) -> Option<f64> {
        self.mean()?;
        let load = if with_load {
            Some(self.load.as_ref()?)
        } else {
            None
        };
        Some(3600e3 * self.scale / geometric_mean(self.queries.values().chain(load))?)
    }
}

impl Runs {
    pub(crate) fn median(&self) -> f64 {
        let mut sorted = self.ms.clone();
        sorted.sort_by(f64::total_cmp);
        (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
    }

    /// The sample's standard deviation, as a share of its mean.
    pub(crate) fn variation(&self) -> Option<f64> {
        let count = self.ms.len() as f64;
        let sum = self.ms.iter().sum::<f64>();
        let squares: f64 = self
            .ms
            .iter()
            .map(|time| (time - sum / count).powi(2))
            .sum();
        (count > 1.0).then(|| (squares / (count - 1.0)).sqrt() / (sum / count))
    }
}

fn geometric_mean<'a>(runs: impl Iterator<Item = &'a Runs>) -> Option<f64> {
    let logarithms: Vec<_> = runs.map(|runs| runs.median().ln()).collect();
    (!logarithms.is_empty())
        .then(|| (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp())
}

fn ms(seconds: f64) -> f64 {
    (seconds * 1e4).round() / 10.0
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// Writes JSON with one line for each engine, and a chart beside it.
pub(crate) fn save(output: &Path, set_up: &impl Serialize, trials: &[Trial]) -> Result<()> {
    let information = std::fs::read_to_string("/proc/cpuinfo")?;
    let processor = information
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let processor = serde_json::to_string(processor.map_or("unknown", |(_, name)| name))?;
    let set_up = serde_json::to_string(set_up)?;
    let trials = serde_json::to_string(trials)?;
    let trials = trials.replace(r#"{"name":"#, "\n{\"name\":");
    std::fs::write(
        output,
        format!("{{\"processor\":{processor},\"set_up\":{set_up},\"trials\":{trials}}}\n"),
    )?;
    draw(output)?;
    println!("Wrote {} and its .svg", output.display());
    Ok(())
}

pub(crate) fn draw(results: &Path) -> Result<()> {
    Command::new("python3")
        .arg("benches/chart.py")
        .arg(results)
        .run()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_follow_from_the_medians() {
        let mut series = Series::new("", Platform::Native, 10.0, 0.0);
        for (query, seconds) in [(Some(1), 1.0), (Some(2), 3.0), (Some(2), 5.0), (None, 16.0)] {
            series.record(
                query,
                &Report {
                    seconds,
                    ..Report::default()
                },
            );
        }
        let rounded = |figure: Option<f64>| figure.map(f64::round);
        assert_eq!(rounded(series.mean()), Some(2000.0));
        assert_eq!(
            [false, true].map(|with_load| rounded(series.power(with_load))),
            [Some(18_000.0), Some(9000.0)]
        );
        assert_eq!(
            rounded(series.queries[&2].variation().map(|share| 100.0 * share)),
            Some(35.0)
        );
        assert_eq!(series.queries[&1].variation(), None);
    }
}
