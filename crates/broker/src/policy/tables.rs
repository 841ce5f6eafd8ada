use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use enclave_query_dataset::Name;
use serde::Deserialize;

/// The tables that a rule grants. In a file it is a list, in which `"*"` means all tables,
/// `"people"` all of one table, and `"people.region"` one column.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub enum Tables {
    /// Every table, those published later included.
    All,
    /// These.
    Only(BTreeMap<Name, Columns>),
}

/// The columns of one table that a rule grants.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Columns {
    /// Every column, those added later included.
    All,
    /// The top-level columns that have exactly these names.
    Only(BTreeSet<String>),
}

impl Tables {
    /// What it grants of `table`, if anything.
    pub fn columns(&self, table: &Name) -> Option<&Columns> {
        match self {
            Self::All => Some(&Columns::All),
            Self::Only(tables) => tables.get(table),
        }
    }

    pub(super) fn words(&self) -> Vec<String> {
        let words = |(table, columns): (&Name, &Columns)| match columns {
            Columns::All => vec![table.to_string()],
            Columns::Only(columns) => columns
                .iter()
                .map(|column| format!("{table}.{column}"))
                .collect(),
        };
        match self {
            Self::All => vec!["*".to_owned()],
            Self::Only(tables) => tables.iter().flat_map(words).collect(),
        }
    }
}

impl TryFrom<Vec<String>> for Tables {
    type Error = String;

    /// A column beside its whole table is refused: whoever wrote it most likely meant to hide the
    /// others.
    fn try_from(words: Vec<String>) -> Result<Self, String> {
        let mut tables = BTreeMap::new();
        let has = |wanted: &str| words.iter().any(|word| word == wanted);
        for word in words.iter().filter(|word| *word != "*") {
            let (table, column) = word
                .split_once('.')
                .map_or((&**word, None), |(table, rest)| (table, Some(rest)));
            let name = table.parse::<Name>().map_err(|error| error.to_string())?;
            let Some(column) = column else {
                tables.insert(name, Columns::All);
                continue;
            };
            if let Some(wider) = ["*", table].into_iter().find(|wider| has(wider)) {
                return Err(format!(
                    "{word:?} grants one column, but {wider:?} grants all of them: leave one out"
                ));
            }
            if let Columns::Only(columns) =
                tables.entry(name).or_insert(Columns::Only(BTreeSet::new()))
            {
                columns.insert(column.to_owned());
            }
        }
        Ok(if has("*") {
            Self::All
        } else {
            Self::Only(tables)
        })
    }
}

impl FromStr for Tables {
    type Err = String;

    /// Reads names with commas between them.
    fn from_str(text: &str) -> Result<Self, String> {
        text.split(',')
            .map(|word| word.trim().to_owned())
            .collect::<Vec<_>>()
            .try_into()
    }
}

impl fmt::Display for Tables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("all tables"),
            Self::Only(tables) if tables.is_empty() => f.write_str("no tables"),
            Self::Only(_) => f.write_str(&self.words().join(", ")),
        }
    }
}
