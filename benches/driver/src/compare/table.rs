//! Prints one suite's times.

use crate::results::{Series, Trial};

pub(super) fn print(Trial { name, series }: &Trial) {
    let row = |label: &str, cell: &dyn Fn(&Series) -> String, last: &str| {
        let cells: String = series
            .iter()
            .map(|engine| format!("{:>1$}", cell(engine), engine.name.len().max(10) + 2))
            .collect();
        println!("{label:<12}{cells}{last:>12}");
    };
    let mean = |engine: &Series| engine.mean().unwrap_or(f64::NAN);
    let cold = &series[0];
    println!(
        "\n{name}: median times in ms. The enclave is {}, and the others are native. Every answer was checked.",
        cold.platform
    );
    row("query", &|engine| engine.name.clone(), "cold exits");
    for (query, runs) in &cold.queries {
        row(
            &format!("Q{query}"),
            &|engine| format!("{:.1}", engine.queries[query].median()),
            &runs.exits.to_string(),
        );
    }
    row("geo. mean", &|engine| format!("{:.1}", mean(engine)), "");
    for ours in series {
        if let Some(mode) = ours.name.strip_prefix("enclave, ") {
            let ratio = |engine: &Series| format!("{:.3}x", mean(ours) / mean(engine));
            row(&format!("{mode} / it"), &ratio, "");
            row("  at worst", &|engine| worst(ours, engine), "");
        }
    }
}

/// The query on which `ours` is furthest behind.
fn worst(ours: &Series, other: &Series) -> String {
    let ratios = ours
        .queries
        .iter()
        .map(|(query, runs)| (query, runs.median() / other.queries[query].median()));
    match ratios.max_by(|a, b| a.1.total_cmp(&b.1)) {
        Some((query, ratio)) if ours.name != other.name => format!("Q{query} {ratio:.2}x"),
        _ => String::new(),
    }
}
