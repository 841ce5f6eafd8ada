//! The tables that the shell knows of.

use arrow::datatypes::SchemaRef;
use enclave_query_client::{Session, TableSummary};
use enclave_query_folder::Service;
use tokio::sync::watch;

/// The analyst's latest listing, which is empty until one has come. Clones are the same listing.
#[derive(Clone)]
pub(super) struct Listing(watch::Sender<Vec<Table>>);

#[derive(Clone)]
pub(super) struct Table {
    pub(super) owner: String,
    pub(super) name: String,
    pub(super) schema: SchemaRef,
}

impl Listing {
    pub(super) fn empty() -> Self {
        Self(watch::Sender::new(Vec::new()))
    }

    /// Asks for it in the background, and leaves it as it is if that fails. A listing cannot be
    /// cancelled, so on the shell's own connection a silent broker would hold up the next query.
    pub(super) fn fetch(&self, service: &Service) {
        let listing = self.clone();
        let profile = service.profile.clone();
        let identity = service.identity.clone();
        tokio::spawn(async move {
            if let Ok(mut session) = Session::connect(&profile, &identity).await
                && let Ok(tables) = session.tables().await
            {
                listing.replace(&tables);
            }
        });
    }

    pub(super) fn replace(&self, tables: &[TableSummary]) {
        let tables = tables.iter().map(|table| Table {
            owner: table.owner.to_string(),
            name: table.name.to_string(),
            schema: table.schema.clone(),
        });
        self.0.send_replace(tables.collect());
    }

    pub(super) fn tables(&self) -> Vec<Table> {
        self.0.borrow().clone()
    }
}
