//! The columns that a clause can name.

use std::collections::{HashMap, HashSet};

use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{Expr, Ident, TableAlias};

use crate::syntax::names::{mistake, normal, quoted};

#[derive(Clone, Default)]
pub(super) struct Scope {
    pub(super) columns: Vec<Column>,
    /// Whether it may have others, of which nothing is known here.
    pub(super) is_open: bool,
}

#[derive(Clone, Default)]
pub(super) struct Column {
    pub(super) table: Option<String>,
    pub(super) name: String,
    /// What PostgreSQL or DuckDB would call it, such as `count` for `count(*)`.
    pub(super) nicknames: Vec<String>,
    /// Those of a struct.
    pub(super) fields: Fields,
    pub(super) role: Role,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Role {
    #[default]
    Plain,
    /// A key of `USING` that has the left table's value.
    Key,
    /// One that may have either table's.
    Merged,
    /// The other side's, which only its table's name reaches.
    Hidden,
}

/// How closely a name must match, from the most to the least.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Match {
    Exactly,
    InAnyCase,
    ByNickname,
}

impl Match {
    fn holds(self, typed: &str, name: &str) -> bool {
        let small = |text| str::chars(text).flat_map(char::to_lowercase);
        match self {
            Self::Exactly => typed == name,
            _ => small(typed).eq(small(name)),
        }
    }

    /// The first candidate whose name matches. It is an error if names of two spellings do.
    pub(super) fn pick<T>(
        self,
        typed: &Ident,
        candidates: impl Iterator<Item = T>,
        name: impl Fn(&T) -> &str,
    ) -> Result<Option<T>> {
        let wanted = normal(typed);
        let mut matching = candidates.filter(|it| self.holds(&wanted, name(it)));
        let Some(first) = matching.next() else {
            return Ok(None);
        };
        match matching.find(|other| name(other) != name(&first)) {
            None => Ok(Some(first)),
            Some(other) => {
                let (one, other) = (quoted(name(&first)), quoted(name(&other)));
                let cause = format_args!("{typed} is ambiguous: write {one} or {other}");
                Err(mistake(cause, typed.span))
            }
        }
    }
}

impl Column {
    pub(super) fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }

    pub(super) fn of_type(name: &str, kind: &DataType) -> Self {
        let fields = match kind {
            DataType::Struct(fields) => fields.clone(),
            _ => Fields::empty(),
        };
        Self {
            fields,
            ..Self::named(name)
        }
    }

    /// What names it and no other.
    pub(super) fn reference(&self) -> Expr {
        match &self.table {
            Some(table) if self.role != Role::Merged => {
                Expr::CompoundIdentifier(vec![quoted(table), quoted(&self.name)])
            }
            _ => Expr::Identifier(quoted(&self.name)),
        }
    }
}

impl Scope {
    pub(super) fn of(columns: impl IntoIterator<Item = Column>) -> Self {
        Self {
            columns: columns.into_iter().collect(),
            is_open: false,
        }
    }

    pub(super) fn open() -> Self {
        Self {
            columns: Vec::new(),
            is_open: true,
        }
    }

    pub(super) fn append(&mut self, other: Self) {
        self.columns.extend(other.columns);
        self.is_open |= other.is_open;
    }

    /// Those that `*` stands for, or with a table, `table.*`.
    pub(super) fn all<'a>(&'a self, table: Option<&'a Ident>) -> impl Iterator<Item = &'a Column> {
        let table = table.map(normal);
        self.columns
            .iter()
            .filter(move |column| match (&table, &column.table) {
                (None, _) => column.role != Role::Hidden,
                (Some(typed), Some(own)) => Match::InAnyCase.holds(typed, own),
                (Some(_), None) => false,
            })
    }

    pub(super) fn find<'a>(
        &'a self,
        table: Option<&'a Ident>,
        name: &Ident,
        how: Match,
    ) -> Result<Option<&'a Column>> {
        let is_of_table = |it: &&Column| {
            how != Match::Exactly || table.is_none() || table.map(normal) == it.table
        };
        let columns = self.all(table).filter(is_of_table);
        if how != Match::ByNickname {
            return how.pick(name, columns, |it| &it.name);
        }
        let wanted = normal(name);
        let mut known = columns.filter(|it| it.nicknames.contains(&wanted));
        Ok(known.next().filter(|_| known.next().is_none()))
    }

    /// Spells a bare name as its column is spelled, if it has one.
    pub(super) fn respell(&self, name: &mut Ident) -> Result<Option<&Column>> {
        for how in [Match::Exactly, Match::InAnyCase] {
            if let Some(column) = self.find(None, name, how)? {
                respell(name, &column.name);
                return Ok(Some(column));
            }
        }
        Ok(None)
    }

    /// The same columns as one table's. Of those with one name, DataFusion numbers all but the first.
    pub(super) fn under(mut self, table: Option<String>, alias: Option<&TableAlias>) -> Self {
        let table = alias.map(|it| normal(&it.name)).or(table);
        let renamed = alias.map_or(&[][..], |it| &it.columns);
        if self.is_open && !renamed.is_empty() {
            self = Self::of(renamed.iter().map(|_| Column::default()));
        }
        self.columns.retain(|it| it.role != Role::Hidden);
        let mut taken = HashSet::new();
        let mut numbers = Numbers::default();
        for (index, column) in self.columns.iter_mut().enumerate() {
            if let Some(new) = renamed.get(index) {
                column.name = normal(&new.name);
                column.nicknames.clear();
            }
            if table.is_some() {
                column.table.clone_from(&table);
                column.name = numbers.unused(&column.name, |it| taken.contains(it));
                taken.insert(column.name.clone());
            }
            column.role = Role::Plain;
        }
        self
    }
}

/// The last number that each name was given.
#[derive(Default)]
pub(super) struct Numbers(HashMap<String, usize>);

impl Numbers {
    /// `name`, or else the next of `name:1`, `name:2` and so on that is free.
    pub(super) fn unused(&mut self, name: &str, is_taken: impl Fn(&str) -> bool) -> String {
        let mut candidate = name.to_owned();
        while is_taken(&candidate) {
            let number = self.0.entry(name.to_owned()).or_default();
            *number += 1;
            candidate = format!("{name}:{number}");
        }
        candidate
    }
}

/// It keeps its place in the statement.
pub(super) fn respell(typed: &mut Ident, name: &str) {
    if normal(typed) != name {
        *typed = Ident::with_quote_and_span('"', typed.span, name);
    }
}
