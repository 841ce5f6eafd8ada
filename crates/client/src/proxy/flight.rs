//! Flight SQL's calls. Owners appear as its schemas.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use arrow_flight::flight_service_server::FlightService;
use arrow_flight::sql::metadata::SqlInfoDataBuilder;
use arrow_flight::sql::server::{FlightSqlService, PeekableFlightDataStream};
use arrow_flight::sql::{
    ActionClosePreparedStatementRequest, ActionCreatePreparedStatementRequest,
    ActionCreatePreparedStatementResult, CommandGetCatalogs, CommandGetDbSchemas,
    CommandGetSqlInfo, CommandGetTableTypes, CommandGetTables, CommandPreparedStatementQuery,
    CommandPreparedStatementUpdate, CommandStatementQuery, CommandStatementUpdate,
    DoPutPreparedStatementResult, ProstMessageExt, SqlInfo, SqlSupportedTransaction,
    TicketStatementQuery,
};
use arrow_flight::{
    Action, FlightDescriptor, FlightEndpoint, FlightInfo, IpcMessage, SchemaAsIpc, Ticket,
};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use prost::Message;
use prost::bytes::Bytes;
use tonic::{Request, Response, Status};

use super::sessions::Sessions;
use super::statement::Statement;

/// The catalog that SQL finds the owners in.
const CATALOG: &str = "enclave";
const TABLE: &str = "TABLE";

type Asked = Request<FlightDescriptor>;
type Info = Result<Response<FlightInfo>, Status>;
type Data = Result<Response<<Flight as FlightService>::DoGetStream>, Status>;
type Upload = Request<PeekableFlightDataStream>;

pub(super) struct Flight {
    pub(super) sessions: Arc<Sessions>,
}

#[tonic::async_trait]
impl FlightSqlService for Flight {
    type FlightService = Self;

    async fn get_flight_info_statement(&self, query: CommandStatementQuery, _: Asked) -> Info {
        let statement_handle = Statement::new(query.query).encode_to_vec().into();
        Ok(ticket(&TicketStatementQuery { statement_handle }))
    }

    async fn get_flight_info_prepared_statement(
        &self,
        query: CommandPreparedStatementQuery,
        _: Asked,
    ) -> Info {
        Ok(ticket(&TicketStatementQuery {
            statement_handle: query.prepared_statement_handle,
        }))
    }

    async fn do_get_statement(&self, ticket: TicketStatementQuery, _: Request<Ticket>) -> Data {
        let (schema, batches) = self
            .sessions
            .query(Statement::from_handle(&ticket.statement_handle)?)
            .await?;
        Ok(data(schema, batches.map_err(FlightError::from)))
    }

    async fn do_action_create_prepared_statement(
        &self,
        request: ActionCreatePreparedStatementRequest,
        _: Request<Action>,
    ) -> Result<ActionCreatePreparedStatementResult, Status> {
        let description = self.sessions.describe(&request.query).await?;
        let names = description
            .parameters
            .fields()
            .iter()
            .map(|field| field.name().clone())
            .collect();
        Ok(ActionCreatePreparedStatementResult {
            prepared_statement_handle: Statement {
                names,
                ..Statement::new(request.query)
            }
            .encode_to_vec()
            .into(),
            dataset_schema: schema_bytes(&description.result)?,
            parameter_schema: schema_bytes(&description.parameters)?,
        })
    }

    async fn do_action_close_prepared_statement(
        &self,
        _: ActionClosePreparedStatementRequest,
        _: Request<Action>,
    ) -> Result<(), Status> {
        Ok(())
    }

    async fn do_put_prepared_statement_query(
        &self,
        query: CommandPreparedStatementQuery,
        values: Upload,
    ) -> Result<DoPutPreparedStatementResult, Status> {
        let statement = bound(&query.prepared_statement_handle, values).await?;
        Ok(DoPutPreparedStatementResult {
            prepared_statement_handle: Some(statement.encode_to_vec().into()),
        })
    }

    async fn do_put_statement_update(
        &self,
        update: CommandStatementUpdate,
        _: Upload,
    ) -> Result<i64, Status> {
        self.update(Statement::new(update.query)).await
    }

    async fn do_put_prepared_statement_update(
        &self,
        update: CommandPreparedStatementUpdate,
        values: Upload,
    ) -> Result<i64, Status> {
        self.update(bound(&update.prepared_statement_handle, values).await?)
            .await
    }

    async fn get_flight_info_catalogs(&self, query: CommandGetCatalogs, _: Asked) -> Info {
        Ok(ticket(&query))
    }

    async fn do_get_catalogs(&self, query: CommandGetCatalogs, _: Request<Ticket>) -> Data {
        let mut listing = query.into_builder();
        listing.append(CATALOG);
        Ok(one_batch(listing.build()?))
    }

    async fn get_flight_info_schemas(&self, query: CommandGetDbSchemas, _: Asked) -> Info {
        Ok(ticket(&query))
    }

    async fn do_get_schemas(&self, query: CommandGetDbSchemas, _: Request<Ticket>) -> Data {
        let mut listing = query.into_builder();
        for owner in self
            .sessions
            .tables()
            .await?
            .into_iter()
            .map(|table| table.owner)
            .collect::<BTreeSet<_>>()
        {
            listing.append(CATALOG, owner.as_str());
        }
        Ok(one_batch(listing.build()?))
    }

    async fn get_flight_info_tables(&self, query: CommandGetTables, _: Asked) -> Info {
        Ok(ticket(&query))
    }

    async fn do_get_tables(&self, query: CommandGetTables, _: Request<Ticket>) -> Data {
        let mut listing = query.into_builder();
        for table in self.sessions.tables().await? {
            listing.append(
                CATALOG,
                table.owner.as_str(),
                table.name.as_str(),
                TABLE,
                &table.schema,
            )?;
        }
        Ok(one_batch(listing.build()?))
    }

    async fn get_flight_info_table_types(&self, query: CommandGetTableTypes, _: Asked) -> Info {
        Ok(ticket(&query))
    }

    async fn do_get_table_types(&self, query: CommandGetTableTypes, _: Request<Ticket>) -> Data {
        let mut listing = query.into_builder();
        listing.append(TABLE);
        Ok(one_batch(listing.build()?))
    }

    async fn get_flight_info_sql_info(&self, query: CommandGetSqlInfo, _: Asked) -> Info {
        Ok(ticket(&query))
    }

    async fn do_get_sql_info(&self, query: CommandGetSqlInfo, _: Request<Ticket>) -> Data {
        let mut facts = SqlInfoDataBuilder::new();
        facts.append(SqlInfo::FlightSqlServerName, "enclave-query");
        facts.append(SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION"));
        facts.append(SqlInfo::FlightSqlServerArrowVersion, arrow::ARROW_VERSION);
        facts.append(SqlInfo::FlightSqlServerReadOnly, true);
        facts.append(SqlInfo::FlightSqlServerSql, true);
        facts.append(SqlInfo::FlightSqlServerSubstrait, false);
        facts.append(
            SqlInfo::FlightSqlServerTransaction,
            SqlSupportedTransaction::None as i32,
        );
        facts.append(SqlInfo::SqlIdentifierQuoteChar, "\"");
        Ok(one_batch(query.into_builder(&facts.build()?).build()?))
    }

    async fn register_sql_info(&self, _: i32, _: &SqlInfo) {}
}

impl Flight {
    /// Tools send `SET` and `CREATE VIEW` as updates. No statement changes a row.
    async fn update(&self, statement: Statement) -> Result<i64, Status> {
        let (_, mut batches) = self.sessions.query(statement).await?;
        while batches.try_next().await?.is_some() {}
        Ok(0)
    }
}

async fn bound(handle: &[u8], values: Upload) -> Result<Statement, Status> {
    let mut statement = Statement::from_handle(handle)?;
    // A tool with nothing to bind may send a descriptor alone.
    let messages = values
        .into_inner()
        .try_filter(|message| std::future::ready(!message.data_header.is_empty()));
    let mut batches =
        FlightRecordBatchStream::new_from_flight_data(messages.map_err(FlightError::from));
    let mut rows = 0;
    while let Some(batch) = batches.try_next().await? {
        rows += batch.num_rows();
        if rows > 1 {
            return Err(Status::invalid_argument(
                "bind one row of parameters at a time",
            ));
        }
        if batch.num_rows() == 1 && batch.num_columns() > 0 {
            statement.bind(&batch)?;
        }
    }
    Ok(statement)
}

/// Names no schema: a result's types can depend on its parameters, and its stream starts with them.
fn ticket(command: &impl ProstMessageExt) -> Response<FlightInfo> {
    let endpoint = FlightEndpoint::new().with_ticket(Ticket::new(command.as_any().encode_to_vec()));
    Response::new(FlightInfo::new().with_endpoint(endpoint))
}

fn one_batch(batch: RecordBatch) -> Response<<Flight as FlightService>::DoGetStream> {
    data(batch.schema(), stream::iter([Ok(batch)]))
}

fn data(
    schema: SchemaRef,
    batches: impl Stream<Item = Result<RecordBatch, FlightError>> + Send + 'static,
) -> Response<<Flight as FlightService>::DoGetStream> {
    Response::new(
        FlightDataEncoderBuilder::new()
            .with_schema(schema)
            .build(batches)
            .map_err(Status::from)
            .boxed(),
    )
}

fn schema_bytes(schema: &Schema) -> Result<Bytes, Status> {
    let message = IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default()));
    Ok(message.map_err(FlightError::from)?.0)
}
