//! What the soak's clients do.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use enclave_query_client::{Kind, Session};
use enclave_query_workload::queries;
use futures::TryStreamExt;
use rand::seq::SliceRandom;
use rand::{SeedableRng, rngs::StdRng};

use crate::answers::{self, Rows};
use crate::memory::start_duckdb;
use crate::service::{Service, answer};

const OTHER_QUERIES: [&str; 4] = [
    "SELECT o_custkey, o_totalprice, o_comment FROM orders WHERE o_orderkey = 4711",
    "SELECT c_custkey, c_name, c_comment FROM customer ORDER BY c_custkey LIMIT 1500",
    "SELECT s_suppkey, rank() OVER (PARTITION BY s_nationkey ORDER BY s_acctbal) FROM supplier ORDER BY 1",
    "SELECT o_orderstatus, o_orderpriority, count(*) FROM orders
     GROUP BY ROLLUP (o_orderstatus, o_orderpriority) ORDER BY 1, 2",
];
const FAILING: &str = "SELECT sum(l_orderkey / (l_linenumber - 7)) FROM lineitem";
pub(super) const ENDLESS: &str = "SELECT a.l_orderkey, b.l_comment FROM lineitem a, lineitem b";
const SLOW: &str =
    "SELECT max(a.l_partkey + b.l_suppkey + c.s_suppkey) FROM lineitem a, lineitem b, supplier c";

/// How long a slow query runs before its analyst gives up on it.
const PATIENCE: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub(super) enum Step {
    /// A query, and DuckDB's answer.
    Ask(String, Rows),
    /// A query that fails on the data.
    Fail,
    /// A query that is cancelled, or whose connection is dropped, before or after its first rows.
    Abandon { has_rows: bool, hang_up: bool },
}

/// `count` steps, in a seeded order. Of each 31, one fails, two are cancelled and two lose their
/// connection.
pub(super) fn steps(plain: &Path, scale: f64, count: usize) -> Result<Vec<Step>> {
    let mut duckdb = start_duckdb(plain)?;
    let texts = queries::NUMBERS
        .flat_map(|number| queries::sql(number, scale))
        .chain(OTHER_QUERIES.map(str::to_owned));
    let mut kinds = texts
        .map(|sql| Ok(Step::Ask(sql.clone(), duckdb.run(&sql)?.rows)))
        .collect::<Result<Vec<_>>>()?;
    kinds.push(Step::Fail);
    for has_rows in [false, true] {
        kinds.extend([false, true].map(|hang_up| Step::Abandon { has_rows, hang_up }));
    }
    let mut steps: Vec<_> = kinds.into_iter().cycle().take(count).collect();
    steps.shuffle(&mut StdRng::seed_from_u64(1));
    Ok(steps)
}

impl Step {
    /// Gives the latency of a query that was answered. `serial` makes each statement's text a new
    /// one.
    pub(super) async fn take(
        &self,
        service: &Service,
        session: &mut Session,
        serial: usize,
    ) -> Result<Option<Duration>> {
        let start = Instant::now();
        let tagged = |sql: &str| format!("/* {serial} */ {sql}");
        match *self {
            Self::Ask(ref sql, ref expected) => {
                let (rows, _) = answer(session, &tagged(sql), "").await?;
                let latency = start.elapsed();
                answers::check(&rows, expected)
                    .map_err(|error| error.context(format!("a wrong answer to {sql}")))?;
                return Ok(Some(latency));
            }
            Self::Fail => match session.query(&tagged(FAILING), None).await {
                Err(error) if error.kind() == Kind::Sql && error.to_string().contains("zero") => {}
                outcome => bail!("a division by zero gave {outcome:?}"),
            },
            Self::Abandon { has_rows, hang_up } => {
                // The clients share one thread, so a session that goes with its query has no time
                // to send a cancel.
                let mut old = if hang_up {
                    Some(std::mem::replace(session, service.connect().await?))
                } else {
                    None
                };
                let asking = old.as_mut().unwrap_or(session);
                if has_rows {
                    let mut rows = asking.query(&tagged(ENDLESS), None).await?;
                    ensure!(rows.try_next().await?.is_some(), "a cross join has no rows");
                } else if let Ok(outcome) =
                    tokio::time::timeout(PATIENCE, asking.query(&tagged(SLOW), None)).await
                {
                    bail!("a query that should take hours gave {outcome:?}");
                }
            }
        }
        Ok(None)
    }
}
