//! Compares our answers with stock DataFusion's.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray};
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::prelude::{SessionConfig, SessionContext};
use enclave_query_optimizer::{Conjunct, Passes, Pushdown, session_state};

#[derive(Debug)]
pub(crate) struct NoPushdown;

impl Pushdown for NoPushdown {
    fn accepts(&self, _: &Arc<dyn ExecutionPlan>) -> bool {
        false
    }

    fn may_skip_by_keys(&self, _: &Arc<dyn ExecutionPlan>) -> bool {
        false
    }

    fn push(&self, _: &FilterExec, _: Vec<Conjunct>) -> Arc<dyn ExecutionPlan> {
        unreachable!("no input is accepted")
    }
}

const TEXTS: [&str; 9] = [
    "",
    "a",
    "ab",
    "twelve bytes",
    "twelve bytes!",
    "twelve bytes?",
    "é then ab",
    "ab then\né",
    "aba",
];

/// Stock DataFusion, and the same with our rules. `large` has 1,000 rows and `small` has 100.
pub(crate) fn contexts() -> [SessionContext; 2] {
    let config = SessionConfig::new().with_target_partitions(2);
    contexts_with(config, &Arc::default())
}

pub(crate) fn contexts_with(
    config: SessionConfig,
    runtime: &Arc<RuntimeEnv>,
) -> [SessionContext; 2] {
    let builder = || {
        SessionStateBuilder::new()
            .with_config(config.clone())
            .with_runtime_env(runtime.clone())
    };
    let stock = builder().with_default_features().build();
    [
        stock,
        session_state(builder(), Passes::All, &NoPushdown).unwrap(),
    ]
    .map(|state| {
        let context = SessionContext::new_with_state(state);
        for (name, rows) in [("large", 1000), ("small", 100)] {
            let texts = (0..rows).map(|row| TEXTS.get(row as usize % 10).copied());
            let columns: [(_, ArrayRef); 3] = [
                ("id", Arc::new(Int64Array::from_iter_values(0..rows))),
                (
                    "n",
                    Arc::new(
                        (0..rows)
                            .map(|row| (row % 7 != 0).then_some(row % 13))
                            .collect::<Int64Array>(),
                    ),
                ),
                ("s", Arc::new(texts.collect::<StringViewArray>())),
            ];
            context
                .register_batch(name, RecordBatch::try_from_iter(columns).unwrap())
                .unwrap();
        }
        context
    })
}

pub(crate) async fn answer(context: &SessionContext, sql: &str) -> String {
    let batches = async { context.sql(sql).await?.collect().await }.await;
    let batches = batches.unwrap_or_else(|error| panic!("{sql}: {error}"));
    pretty_format_batches(&batches).unwrap().to_string()
}

/// Returns our plan.
pub(crate) async fn agree(sql: &str) -> String {
    let [stock, ours] = contexts();
    assert_eq!(answer(&ours, sql).await, answer(&stock, sql).await, "{sql}");
    answer(&ours, &format!("EXPLAIN {sql}")).await
}
