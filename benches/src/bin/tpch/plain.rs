//! The baseline: plain files, through DataFusion's own scan, with the library's settings and rules.

use enclave_query::arrow::array::RecordBatch;
use enclave_query::datafusion::error::DataFusionError;
use enclave_query::datafusion::prelude::{ParquetReadOptions, SessionContext};
use enclave_query::{Engine, EngineBuilder, Result, Statistics};
use enclave_query_workload::{Mode, Report, TABLES};
use futures::TryStreamExt;
use futures::future::try_join_all;

use crate::{Tables, on_threads};

pub(crate) struct Plain {
    engine: Engine,
    files: SessionContext,
    kept: SessionContext,
}

impl Plain {
    pub(crate) fn new(builder: EngineBuilder, folder: &str) -> Result<Self> {
        let engine = builder.build()?;
        let files = engine.plain_context()?;
        for table in TABLES {
            let path = format!("{folder}/{table}.parquet");
            engine.block_on(files.register_parquet(table, path, ParquetReadOptions::default()))?;
        }
        Ok(Self {
            files,
            kept: engine.plain_context()?,
            engine,
        })
    }
}

impl Tables for Plain {
    fn query(&self, sql: &str, mode: Mode) -> Result<(Vec<RecordBatch>, Statistics)> {
        let context = if mode == Mode::Eager {
            &self.kept
        } else {
            &self.files
        }
        .clone();
        let sql = sql.to_owned();
        let batches = on_threads(&self.engine, async move {
            context.sql(&sql).await?.collect().await
        })?;
        Ok((batches, Statistics::default()))
    }

    fn load(&self) -> Result<Report> {
        let read = |table: &'static str| {
            let context = self.files.clone();
            async move {
                let batches = context.table(table).await?.execute_stream().await?;
                let rows = batches
                    .try_fold(0, |rows, batch| async move { Ok(rows + batch.num_rows()) })
                    .await?;
                Ok::<_, DataFusionError>(vec![table.to_owned(), rows.to_string()])
            }
        };
        Ok(Report {
            rows: on_threads(&self.engine, try_join_all(TABLES.map(read)))?,
            ..Report::default()
        })
    }

    fn keep(&mut self) -> Result<()> {
        self.kept = self.engine.plain_context()?;
        let read = |table: &'static str| {
            let context = self.files.clone();
            async move { context.table(table).await?.cache().await }
        };
        let frames = on_threads(&self.engine, try_join_all(TABLES.map(read)))?;
        for (table, frame) in TABLES.into_iter().zip(frames) {
            self.kept.register_table(table, frame.into_view())?;
        }
        Ok(())
    }
}
