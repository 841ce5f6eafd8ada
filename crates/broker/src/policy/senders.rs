use std::collections::BTreeSet;
use std::fmt;

use enclave_query_protocol::Name;
use serde::Deserialize;

/// What may make a delivery.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Senders {
    /// Approved queries, by their names in this policy.
    #[serde(default)]
    pub queries: BTreeSet<Name>,
    /// Programs, by their names in this policy.
    #[serde(default)]
    pub programs: BTreeSet<String>,
}

impl fmt::Display for Senders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let queries = self.queries.iter().map(|name| format!("query {name}"));
        let all: Vec<_> = queries
            .chain(self.programs.iter().map(|name| format!("program {name}")))
            .collect();
        f.write_str(&if all.is_empty() {
            "nothing".to_owned()
        } else {
            all.join(", ")
        })
    }
}
