//! In the enclave, for tests only: runs the host's SQL, and prints the answers. No owner should
//! ever approve it.
//!
//! Arguments are settings, as `NAME=VALUE`. Each line of stdin is a job in JSON, and gets one line
//! of JSON.
#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;

use enclave_query::arrow::array::{AsArray, RecordBatch};
use enclave_query::arrow::datatypes::DataType;
use enclave_query::arrow::util::display::{ArrayFormatter, FormatOptions};
use enclave_query::datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use enclave_query::datafusion::prelude::DataFrame;
use enclave_query::{Engine, Query};
use futures::TryStreamExt;
use serde_json::{Value, json};

struct Probe {
    engine: Engine,
    frames: HashMap<String, DataFrame>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let panics = Arc::new(|arguments: &[ColumnarValue]| {
        panic!(
            "on {:?}",
            ColumnarValue::values_to_arrays(arguments)?[0]
                .as_string_view()
                .iter()
                .collect::<Vec<_>>()
        )
    });
    let panics = create_udf(
        "panic_on",
        vec![DataType::Utf8View],
        DataType::Boolean,
        Volatility::Volatile,
        panics,
    );
    let mut builder = Engine::builder();
    // A program with functions of its own cannot use workers.
    if !std::env::args().any(|argument| argument == "no-functions") {
        builder = builder.scalar_function(panics);
    }
    for argument in std::env::args() {
        builder = match argument.split_once('=') {
            Some(("cache", bytes)) => builder.cache(bytes.parse()?),
            Some(("memory", bytes)) => builder.memory(bytes.parse()?),
            Some(("threads", threads)) => builder.threads(threads.parse()?),
            Some(("path", "plain")) => builder.plain_path(),
            Some(("path", "low-memory")) => builder.low_memory(),
            Some(("spill", bytes)) => builder.spill_after(bytes.parse()?),
            Some(("partitions", partitions)) => builder.partitions(partitions.parse()?),
            Some(("batch", rows)) => builder.batch_size(rows.parse()?),
            Some((owner, key)) => builder.owner(owner, key),
            None => builder,
        };
    }
    let mut probe = builder.build().map(|engine| Probe {
        engine,
        frames: HashMap::new(),
    });
    for line in std::io::stdin().lines() {
        let job: Value = serde_json::from_str(&line?)?;
        let outcome = probe
            .as_mut()
            .map_err(|error| error.clone())
            .and_then(|probe| probe.engine.clone().block_on(probe.run(&job)));
        let failed = |error: enclave_query::Error| {
            let detail = job["discreet"].is_null().then(|| error.detail());
            json!({ "error": error.kind(), "detail": detail, "shown": format!("{error} {error:?}") })
        };
        println!("{}", outcome.unwrap_or_else(failed));
    }
    Ok(())
}

impl Probe {
    async fn run(&mut self, job: &Value) -> enclave_query::Result<Value> {
        let engine = &self.engine;
        let name = job["name"].as_str().unwrap_or_default();
        let query = match job["do"].as_str() {
            Some("frame") => {
                return Ok(json!(
                    self.frames
                        .insert(name.to_owned(), engine.table(name).await?)
                        .is_some()
                ));
            }
            Some("load") => {
                return Ok(json!(
                    self.frames
                        .insert(name.to_owned(), engine.load(name).await?)
                        .is_some()
                ));
            }
            Some("collect") => {
                return Ok(json!({ "rows": text(&self.frames[name].clone().collect().await?)? }));
            }
            Some("run") => engine.run(self.frames[name].clone()),
            _ => engine.query(job["sql"].as_str().unwrap_or_default()),
        };
        let parameters = job["parameters"].as_object().into_iter().flatten();
        let query = parameters.fold(query, |query: Query, (name, value)| {
            query.bind(name, value.as_str())
        });
        if let Some(table) = job["deliver"].as_str() {
            return Ok(json!(query.deliver(table).await?.0));
        }
        if job["discreet"].is_null() {
            let (batches, trailer) = query.collect().await?;
            return Ok(json!({ "rows": text(&batches)?, "trailer": trailer }));
        }
        let mut rows = query.stream().await?;
        while rows.try_next().await?.is_some() {}
        Ok(json!({ "rows": [], "trailer": rows.trailer() }))
    }
}

fn text(batches: &[RecordBatch]) -> enclave_query::Result<Vec<Vec<String>>> {
    let mut rows = Vec::new();
    let options = FormatOptions::new().with_null("NULL");
    for batch in batches {
        let columns = batch
            .columns()
            .iter()
            .map(|column| ArrayFormatter::try_new(column, &options));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        rows.extend((0..batch.num_rows()).map(|row| {
            columns
                .iter()
                .map(|column| column.value(row).to_string())
                .collect()
        }));
    }
    Ok(rows)
}
