//! Prints a trial. Each ratio is to its first engine.

use crate::results::{Runs, Series, Trial};

const COLUMNS: [&str; 10] = [
    "launch ms",
    "load ms",
    "ratio",
    "MiB/exit",
    "query ms",
    "ratio",
    "worst",
    "most exits",
    "power",
    "query power",
];

pub(super) fn print(trial: &Trial, has_each_query: bool) {
    let Some(first) = trial.series.first() else {
        return;
    };
    println!(
        "\n{:<36}{}",
        trial.name,
        COLUMNS.map(|column| format!("{column:>12}")).concat()
    );
    for series in &trial.series {
        let load = |series: &Series| series.load.as_ref().map(Runs::median);
        let per_exit = series.load.as_ref().filter(|load| load.exits > 0);
        let overheads = series
            .queries
            .iter()
            .map(|(query, runs)| runs.median() / first.queries[query].median());
        let cells = [
            cell(Some(series.launch_ms), 0, ""),
            cell(load(series), 0, ""),
            ratio(load(series), load(first)),
            cell(
                per_exit
                    .map(|load| load.bytes_read as f64 / f64::from(1 << 20) / load.exits as f64),
                1,
                "",
            ),
            cell(series.mean(), 1, ""),
            ratio(series.mean(), first.mean()),
            cell(overheads.max_by(f64::total_cmp), 2, "x"),
            cell(
                series
                    .queries
                    .values()
                    .map(|runs| runs.exits as f64)
                    .max_by(f64::total_cmp),
                0,
                "",
            ),
            cell(series.power(true), 0, ""),
            cell(series.power(false), 0, ""),
        ];
        println!(
            "{:<36}{}",
            format!("{} ({})", series.name, series.platform),
            cells.concat()
        );
    }
    if has_each_query {
        println!("\nEach engine's median in ms, its ratio, and its coefficient of variation");
        for (query, base) in &first.queries {
            let cells = trial
                .series
                .iter()
                .map(|series| &series.queries[query])
                .map(|runs| {
                    let variation = cell(runs.variation().map(|share| 100.0 * share), 0, "%");
                    cell(Some(runs.median()), 1, "")
                        + &ratio(Some(runs.median()), Some(base.median()))
                        + &variation
                });
            println!("Q{query:<3}{}", cells.collect::<Vec<_>>().join(" |"));
        }
    }
}

fn ratio(time: Option<f64>, base: Option<f64>) -> String {
    cell(time.zip(base).map(|(time, base)| time / base), 2, "x")
}

fn cell(figure: Option<f64>, decimals: usize, unit: &str) -> String {
    format!(
        "{:>12}",
        figure.map_or("-".to_owned(), |figure| format!(
            "{figure:.decimals$}{unit}"
        ))
    )
}
