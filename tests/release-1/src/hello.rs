//! Runs one query over the demo's TPC-H tables. It prints the answer, so the host sees it.

use enclave_query::arrow::util::pretty::print_batches;

pub(crate) fn main() -> enclave_query::Result<()> {
    let batches = enclave_query::execute(
        "SELECT o_orderpriority, count(*) AS orders FROM orders GROUP BY o_orderpriority ORDER BY o_orderpriority",
    )?;
    Ok(print_batches(&batches)?)
}
