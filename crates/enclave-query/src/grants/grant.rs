use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use enclave_query_dataset::Manifest;
use enclave_query_protocol::Name;
use enclave_query_protocol::broker::GrantId;

use crate::Input;

/// A table's full name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TableName {
    pub(crate) owner: Name,
    pub(crate) table: Name,
}

/// Every owner's leave to run one statement.
pub(crate) struct Grant {
    /// The latest of the owners' times, in nanoseconds since 1970.
    pub(crate) time: i64,
    pub(super) tables: BTreeMap<TableName, Arc<GrantedTable>>,
}

/// The version of a table that a grant gave.
pub(crate) struct GrantedTable {
    pub(crate) name: TableName,
    pub(crate) manifest: Arc<Manifest>,
    /// Whether the manifest has only some of the table's columns.
    pub(super) is_partial: bool,
    pub(super) grant: GrantId,
}

impl Grant {
    pub(crate) fn table(&self, name: &TableName) -> Option<&Arc<GrantedTable>> {
        self.tables.get(name)
    }

    /// Whether it gives only some columns of a table.
    pub(crate) fn is_partial(&self) -> bool {
        self.tables().any(|table| table.is_partial)
    }

    pub(crate) fn tables(&self) -> impl Iterator<Item = &Arc<GrantedTable>> {
        self.tables.values()
    }

    pub(crate) fn inputs(&self) -> Vec<Input> {
        let input = |granted: &Arc<GrantedTable>| {
            let TableName { owner, table } = granted.name.clone();
            Input {
                owner,
                table,
                version: granted.manifest.version,
            }
        };
        self.tables().map(input).collect()
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.owner, self.table)
    }
}
