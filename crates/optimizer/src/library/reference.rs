//! The list of functions in `docs/sql.md`.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::execution::SessionState;
use datafusion::logical_expr::Documentation;

use super::form::{self, Form};
use super::macros;
use crate::functions::PREFIX;

/// `ours` has the sections of the functions that are written in Rust.
pub(super) fn write(state: &SessionState, ours: &[(&str, &[&[Form]])]) -> String {
    let mut sections = BTreeMap::<&str, Vec<String>>::new();
    let mut added = BTreeSet::new();
    for (heading, files) in ours {
        for form in files.iter().copied().flatten() {
            added.extend(form::names(form.usage));
            sections
                .entry(heading)
                .or_default()
                .extend(line(form.usage, form.about));
        }
    }
    for (heading, macros) in macros::SECTIONS {
        for it in macros {
            let about = match it.body.contains(PREFIX) {
                true => "From its parts, which may be named.".to_owned(),
                false => format!("`{}`", it.body.replace('|', "\\|")),
            };
            sections
                .entry(heading)
                .or_default()
                .extend(line(it.usage, &about));
        }
    }

    let mut text = String::new();
    for (heading, lines) in sections {
        text += &format!(
            "### {heading}\n| function | gives |\n|---|---|\n{}\n",
            lines.concat()
        );
    }
    text += "### DataFusion's\n`SHOW FUNCTIONS LIKE 'name'` describes each.\n\n| kind | functions |\n|---|---|\n";
    for (kind, names) in built_in(state, &added) {
        let names: Vec<_> = names.iter().map(|name| format!("`{name}`")).collect();
        text += &format!("| {kind} | {} |\n", names.join(", "));
    }
    text
}

fn line(usage: &str, about: &str) -> Option<String> {
    let (_, parameters, result) = form::parts(usage);
    let mut names = form::names(usage);
    let name = names.next().filter(|name| !name.starts_with(PREFIX))?;
    let others: String = names.map(|name| format!(", `{name}`")).collect();
    let result = match result {
        "" => String::new(),
        _ => format!("`{result}`. "),
    };
    Some(format!(
        "| `{name}({parameters})`{others} | {result}{about} |\n"
    ))
}

/// DataFusion's names, under its own headings.
fn built_in<'a>(
    state: &'a SessionState,
    added: &BTreeSet<&str>,
) -> BTreeMap<String, BTreeSet<&'a str>> {
    let mut kinds = BTreeMap::<_, BTreeSet<_>>::new();
    let mut add =
        |kind: String, name: &'a String| kinds.entry(kind).or_default().insert(name.as_str());
    let heading = |documentation: Option<&Documentation>| {
        let label = documentation.map_or("Other", |it| it.doc_section.label);
        label.trim_end_matches(" Functions").to_lowercase()
    };
    for (name, function) in state.scalar_functions() {
        let is_ours = added.contains(name.as_str())
            && function
                .documentation()
                .is_some_and(|it| it.doc_section == Default::default());
        if !is_ours && !name.starts_with(PREFIX) {
            add(heading(function.documentation()), name);
        }
    }
    for name in state.higher_order_functions().keys() {
        add("with a lambda".into(), name);
    }
    for name in state
        .aggregate_functions()
        .keys()
        .filter(|it| !it.starts_with(PREFIX))
    {
        add("aggregate".into(), name);
    }
    for name in state.window_functions().keys() {
        add("window".into(), name);
    }
    for name in state.table_functions().keys() {
        add("table".into(), name);
    }
    kinds
}
