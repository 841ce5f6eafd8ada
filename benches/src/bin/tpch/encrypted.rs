//! The owner's tables, through the library's public API.

use enclave_query::arrow::array::RecordBatch;
use enclave_query::datafusion::error::DataFusionError;
use enclave_query::datafusion::prelude::{DataFrame, SessionContext};
use enclave_query::{Engine, EngineBuilder, Result, Statistics, Trailer};
use enclave_query_workload::{Mode, Report, TABLES};
use futures::TryStreamExt;
use futures::future::try_join_all;

use crate::{Tables, on_threads};

pub(crate) struct Encrypted {
    cold: Engine,
    warm: Engine,
    /// Names the loaded tables, so that SQL can be planned over them.
    kept: Option<SessionContext>,
}

impl Encrypted {
    pub(crate) fn new(builder: EngineBuilder) -> Result<Self> {
        Ok(Self {
            cold: builder.clone().cache(0).build()?,
            warm: builder.build()?,
            kept: None,
        })
    }
}

impl Tables for Encrypted {
    fn query(&self, sql: &str, mode: Mode) -> Result<(Vec<RecordBatch>, Statistics)> {
        let query = match mode {
            Mode::Cold => self.cold.query(sql),
            Mode::Warm => self.warm.query(sql),
            Mode::Eager => {
                let state = self
                    .kept
                    .as_ref()
                    .ok_or(DataFusionError::Plan("no table is kept".to_owned()))?
                    .state();
                let plan = self.cold.block_on(state.create_logical_plan(sql))?;
                self.cold.run(DataFrame::new(state, plan))
            }
        };
        let (batches, trailer) = self.cold.block_on(query.collect())?;
        Ok((batches, trailer.statistics))
    }

    fn load(&self) -> Result<Report> {
        let read = |table| {
            let query = self.cold.query(&format!("SELECT * FROM {table}"));
            async {
                let mut rows = query.stream().await?;
                while rows.try_next().await?.is_some() {}
                Result::<Trailer>::Ok(rows.trailer().cloned().unwrap_or_default())
            }
        };
        let trailers = on_threads(&self.cold, try_join_all(TABLES.map(read)))?;
        let mut report = Report::default();
        for (
            table,
            Trailer {
                rows, statistics, ..
            },
        ) in TABLES.into_iter().zip(trailers)
        {
            report.rows.push(vec![table.to_owned(), rows.to_string()]);
            report.bytes_read += statistics.bytes_read;
            // Each counts all the enclave's exits while it runs, and they start together.
            report.exits = report.exits.max(statistics.exits);
        }
        Ok(report)
    }

    fn keep(&mut self) -> Result<()> {
        self.kept = None;
        let frames = self
            .cold
            .block_on(try_join_all(TABLES.map(|table| self.cold.load(table))))?;
        let context =
            SessionContext::new_with_config(frames[0].task_ctx().session_config().clone());
        for (table, frame) in TABLES.into_iter().zip(frames) {
            context.register_table(table, frame.into_view())?;
        }
        self.kept = Some(context);
        Ok(())
    }
}
