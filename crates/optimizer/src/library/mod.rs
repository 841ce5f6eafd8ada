//! The functions that we add to DataFusion's: those that analysts know from PostgreSQL and DuckDB.
//!
//! Most are a [`Form`], which is a line of usage and a few lines of Rust. The rest are a [`Macro`],
//! which is written in SQL.

mod calendar;
mod form;
mod frames;
mod hashes;
mod intervals;
mod json;
mod json_values;
mod lists;
mod macros;
mod markers;
mod numbers;
mod pictures;
mod printf;
mod reference;
mod regular;
mod row;
mod scalar;
mod strftime;
mod text;
mod uuid;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{AggregateUDF, Expr, ScalarUDF};

use self::form::{Form, Overload};
use self::frames::OfFrame;
pub(crate) use self::macros::{Macro, macros};
pub(crate) use self::markers::{AS_OF, IN_FULL, Marker};
use self::scalar::Scalar;
pub(crate) use self::scalar::built_in_for;
pub(crate) use self::uuid::is_uuid;

/// Each heading of the reference, with its functions.
const SECTIONS: [(&str, &[&[Form]]); 6] = [
    ("Text", &[text::FORMS, regular::FORMS, printf::FORMS]),
    ("Hashes and UUIDs", &[hashes::FORMS, uuid::FORMS]),
    ("JSON", &[json::FORMS, json_values::FORMS]),
    ("Numbers", &[numbers::FORMS]),
    (
        "Time",
        &[
            calendar::FORMS,
            intervals::FORMS,
            strftime::FORMS,
            pictures::FORMS,
        ],
    ),
    ("Lists", &[lists::FORMS]),
];

/// The forms under each name, in the order in which they are tried.
static OVERLOADS: LazyLock<BTreeMap<&str, Vec<Overload>>> = LazyLock::new(|| {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for form in SECTIONS
        .iter()
        .flat_map(|(_, files)| *files)
        .copied()
        .flatten()
    {
        for name in form::names(form.usage) {
            all.entry(name).or_default().push(Overload::of(form));
        }
    }
    all
});

/// Adds ours. Where DataFusion has the name, its function still takes what ours does not.
pub(crate) fn register(state: &mut SessionState) -> Result<()> {
    for (name, overloads) in OVERLOADS.iter() {
        let built_in = state.scalar_functions().get(*name).cloned();
        state.register_udf(Arc::new(Scalar::new(name, overloads, built_in).into()))?;
    }
    for statistic in [
        "list_mad",
        "list_mode",
        "list_quantile_cont",
        "list_quantile_disc",
    ] {
        state.register_udaf(of_frame(statistic))?;
    }
    for marker in [AS_OF, IN_FULL] {
        state.register_udf(Arc::new(Marker::new(marker).into()))?;
    }
    Ok(())
}

/// A call of one of ours, whose name DataFusion does not have.
pub(crate) fn call(name: &'static str, arguments: impl Into<Vec<Expr>>) -> Expr {
    function(name).call(arguments.into())
}

/// One of our statistics of a list, as a function of a window's frame.
pub(crate) fn of_frame(statistic: &'static str) -> Arc<AggregateUDF> {
    Arc::new(OfFrame::new(function(statistic)).into())
}

fn function(name: &'static str) -> ScalarUDF {
    Scalar::new(name, &OVERLOADS[name], None).into()
}

/// Every function that a statement can call, as `docs/sql.md` lists them.
pub fn function_reference(state: &SessionState) -> String {
    reference::write(state, &SECTIONS)
}
