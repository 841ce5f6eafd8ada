//! Builds a lazy data frame over the demo's TPC-H tables. It prints the answer, so the host sees
//! it.

use enclave_query::arrow::util::pretty::print_batches;
use enclave_query::datafusion::functions_aggregate::expr_fn::sum;
use enclave_query::datafusion::prelude::{JoinType, col, lit};
use enclave_query::{Engine, Result};

pub(crate) fn main() -> Result<()> {
    let engine = Engine::builder().build()?;
    engine.block_on(async {
        let urgent = engine
            .table("orders")
            .await?
            .filter(col("o_orderpriority").eq(lit("1-URGENT")))?;
        let by_segment = urgent
            .join(
                engine.table("customer").await?,
                JoinType::Inner,
                &["o_custkey"],
                &["c_custkey"],
                None,
            )?
            .aggregate(
                vec![col("c_mktsegment")],
                vec![sum(col("o_totalprice")).alias("urgent_sales")],
            )?
            .sort_by(vec![col("c_mktsegment")])?;

        // Nothing has been read so far. This reads five columns.
        let (batches, trailer) = engine.run(by_segment).collect().await?;
        print_batches(&batches)?;
        for input in trailer.inputs {
            println!(
                "from version {} of {}.{}",
                input.version, input.owner, input.table
            );
        }
        Ok(())
    })
}
