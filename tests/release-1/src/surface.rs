//! Uses every public function and field of the first release's library, with its types written out.

use std::time::Duration;

use enclave_query::arrow::datatypes::SchemaRef;
use enclave_query::arrow::error::ArrowError;
use enclave_query::arrow::record_batch::RecordBatch;
use enclave_query::datafusion::error::DataFusionError;
use enclave_query::datafusion::logical_expr::{AggregateUDF, ScalarUDF, WindowUDF};
use enclave_query::datafusion::prelude::DataFrame;
use enclave_query::{
    Engine, EngineBuilder, Error, ErrorKind, Input, Query, Result, Rows, Statistics, Trailer,
    WorkerStatistics,
};
use futures::TryStreamExt;

pub(crate) fn main() -> Result<()> {
    let _: fn(EngineBuilder, &str, &str) -> EngineBuilder = EngineBuilder::owner;
    let _: fn(EngineBuilder, ScalarUDF) -> EngineBuilder = EngineBuilder::scalar_function;
    let _: fn(EngineBuilder, AggregateUDF) -> EngineBuilder = EngineBuilder::aggregate_function;
    let _: fn(EngineBuilder, WindowUDF) -> EngineBuilder = EngineBuilder::window_function;
    let _: fn(DataFusionError) -> Error = Error::from;
    let _: fn(ArrowError) -> Error = Error::from;
    let _: fn(Error) -> DataFusionError = DataFusionError::from;
    let _ = enclave_query::datafusion::parquet::basic::Compression::SNAPPY;
    let _ = [
        ErrorKind::Refused,
        ErrorKind::Integrity,
        ErrorKind::Storage,
        ErrorKind::Memory,
    ];
    let _ = [
        ErrorKind::Cancelled,
        ErrorKind::Unavailable,
        ErrorKind::Internal,
    ];

    let builder = shareable(EngineBuilder::default());
    let engine: Engine = shareable(
        builder
            .threads(2)
            .memory(64 << 20)
            .cache(1 << 20)
            .batch_size(2)
            .build()?,
    );
    let error: Error = shareable(
        engine
            .execute("SELECT nothing FROM orders")
            .expect_err("it has no such column"),
    );
    let _: &dyn std::error::Error = &error;
    println!(
        "{} {}",
        error.kind() == ErrorKind::Sql,
        error.detail().contains("nothing")
    );
    engine.block_on(sendable(queries(&engine)))
}

async fn queries(engine: &Engine) -> Result<()> {
    let query: Query = engine
        .query("SELECT o_custkey FROM orders WHERE o_custkey > $least")
        .bind("least", 1_i64);
    let mut rows: Rows = query.stream().await?;
    let schema: SchemaRef = rows.schema().clone();
    while let Some(batch) = rows.try_next().await? {
        let _: RecordBatch = batch;
    }
    let trailer: &Trailer = rows.trailer().expect("the stream has ended");
    let Input {
        owner,
        table,
        version,
    } = &trailer.inputs[0];
    println!(
        "{} rows of {} from {owner}.{table} {version}",
        trailer.rows,
        schema.field(0).name()
    );

    let Statistics {
        elapsed,
        fetch,
        verify,
        bytes_read,
        bytes_pruned,
        peak_reads,
        peak_memory,
        exits,
        workers,
        ..
    } = trailer.statistics.clone();
    let _: [Duration; 3] = [elapsed, fetch, verify];
    let _: [u64; 5] = [bytes_read, bytes_pruned, peak_reads, peak_memory, exits];
    for WorkerStatistics {
        address,
        bytes_read,
        bytes_shuffled,
        peak_memory,
        left_out,
        ..
    } in workers
    {
        let _: (String, [u64; 3], Option<String>) =
            (address, [bytes_read, bytes_shuffled, peak_memory], left_out);
    }

    let loaded: DataFrame = engine.load("orders").await?;
    let (_, trailer): (Vec<RecordBatch>, Trailer) = engine.run(loaded).collect().await?;
    let by_datafusion = engine.table("orders").await?.count().await?;
    println!("{} rows loaded, and {by_datafusion} counted", trailer.rows);

    let delivered: Result<(Input, Trailer)> = engine.query("SELECT 1").deliver("local.copy").await;
    println!(
        "{}",
        delivered.is_err_and(|error| error.kind() == ErrorKind::Refused)
    );
    Ok(())
}

fn shareable<T: Clone + Send + Sync + std::fmt::Debug + 'static>(value: T) -> T {
    value
}

fn sendable<F: Future + Send>(future: F) -> F {
    future
}
