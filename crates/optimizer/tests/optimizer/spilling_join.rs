use std::fmt;
use std::sync::Arc;

use datafusion::common::resources_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};

use crate::stock::{answer, contexts, contexts_with};

/// Limits hash tables alone: those that could spill to so many bytes, and the others to more than
/// any part needs.
#[derive(Debug)]
struct SmallTables(usize);

const LARGEST_TABLE: usize = 30_000;

impl MemoryPool for SmallTables {
    fn name(&self) -> &str {
        "small tables"
    }

    fn grow(&self, _: &MemoryReservation, _: usize) {}

    fn shrink(&self, _: &MemoryReservation, _: usize) {}

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let consumer = reservation.consumer();
        let most = match consumer.can_spill() {
            true => self.0,
            false => LARGEST_TABLE,
        };
        match consumer.name().starts_with("HashJoinInput") && reservation.size() + bytes > most {
            true => resources_err!("the table is too large"),
            false => Ok(()),
        }
    }

    fn reserved(&self) -> usize {
        0
    }
}

impl fmt::Display for SmallTables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

fn tight(bytes: usize, is_shared: bool) -> [SessionContext; 2] {
    let mut config = SessionConfig::new()
        .with_target_partitions(2)
        .with_batch_size(100);
    if !is_shared {
        let options = &mut config.options_mut().optimizer;
        options.hash_join_single_partition_threshold = 0;
        options.hash_join_single_partition_threshold_rows = 0;
    }
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(SmallTables(bytes)));
    contexts_with(config, &runtime.build_arc().unwrap())
}

async fn runs_out(context: &SessionContext, sql: &str) -> bool {
    let outcome = context.sql(sql).await.unwrap().collect().await;
    outcome.is_err_and(|error| matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)))
}

/// In order. An `ORDER BY` could be moved below the join, which would then not spill.
async fn rows(context: &SessionContext, sql: &str) -> Vec<String> {
    let mut rows: Vec<_> = answer(context, sql)
        .await
        .lines()
        .map(str::to_owned)
        .collect();
    rows.sort();
    rows
}

/// Both sides have rows with no match. One side or the other is the smaller, and is built.
const SIDES: [&str; 2] = [
    "WITH a AS (SELECT * FROM large WHERE id >= 300), b AS (SELECT * FROM large WHERE id < 950)",
    "WITH a AS (SELECT * FROM large WHERE id >= 50), b AS (SELECT * FROM large WHERE id < 700)",
];

const CONDITIONS: [&str; 5] = [
    "a.id = b.id",
    "a.id + 1 = b.id AND a.n < b.n",
    "a.s = b.s AND a.n = b.n AND a.id > b.id + 500",
    "(a.n IS NOT DISTINCT FROM b.n) AND a.id > b.id + 700",
    // Most rows have one key.
    "greatest(a.id, 650) = greatest(b.id, 650) AND a.id > b.id + 500",
];

#[tokio::test]
async fn a_join_that_does_not_fit_gives_the_same_rows() {
    let [ample, _] = contexts();
    for (sides, on) in SIDES.iter().flat_map(|it| CONDITIONS.map(|on| (it, on))) {
        let exists = format!("EXISTS (SELECT 1 FROM b WHERE {on})");
        for query in [
            format!("SELECT * FROM a JOIN b ON {on}"),
            format!("SELECT * FROM a LEFT JOIN b ON {on}"),
            format!("SELECT b.s, a.id FROM a RIGHT JOIN b ON {on}"),
            format!("SELECT * FROM a WHERE {exists}"),
            format!("SELECT * FROM a WHERE NOT {exists}"),
            format!("SELECT * FROM a WHERE n = 3 OR {exists}"),
        ] {
            let sql = format!("{sides} {query}");
            let expected = rows(&ample, &sql).await;
            for (bytes, is_shared) in [(1000, true), (12_000, true), (6000, false)] {
                let [_, ours] = tight(bytes, is_shared);
                assert_eq!(rows(&ours, &sql).await, expected, "{bytes}: {sql}");
            }
        }
    }
}

#[tokio::test]
async fn a_full_join_spills_unless_one_bucket_is_too_large() {
    let [ample, _] = contexts();
    let [stock, ours] = tight(12_000, true);
    let sql = |on| {
        let sides = SIDES[0];
        format!("{sides} SELECT * FROM a FULL JOIN b ON {on} ORDER BY a.id, b.id")
    };
    let even = sql("a.id = b.id");
    assert!(runs_out(&stock, &even).await);
    assert_eq!(answer(&ours, &even).await, answer(&ample, &even).await);
    assert!(runs_out(&ours, &sql("a.id / 1000 = b.id / 1000")).await);
}
