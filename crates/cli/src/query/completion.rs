//! What Tab offers. It works from what the shell knows already, so a key press asks nobody
//! anything, and cannot wait or fail.

use std::collections::BTreeSet;

use rustyline::completion::Completer;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::validate::Validator;
use rustyline::{Context, Helper};
use sqlparser::tokenizer::Token;

use super::listing::{Listing, Table};
use super::script::tokenize;
use super::vocabulary::{functions, keywords};

pub(super) struct Completion {
    pub(super) listing: Listing,
    /// The lines of the statement that came before the one being typed.
    pub(super) earlier: String,
}

impl Completer for Completion {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let (typed, after) = line.split_at(cursor);
        let offer = offer(&self.listing.tables(), &self.earlier, typed, after);
        Ok(offer.unwrap_or((cursor, Vec::new())))
    }
}

impl Helper for Completion {}
impl Highlighter for Completion {}
impl Validator for Completion {}
impl Hinter for Completion {
    type Hint = String;
}

/// Where the last word of `typed` starts, and what may take its place. Inside a string, a parameter
/// or a command's name, there is nothing to offer.
fn offer(
    tables: &[Table],
    earlier: &str,
    typed: &str,
    after: &str,
) -> Option<(usize, Vec<String>)> {
    let start = word_start(earlier, typed)?;
    let (lead, word) = typed.split_at(start);
    if lead.ends_with(['$', '\\']) {
        return None;
    }
    let before = words(&format!("{earlier}{lead}"));
    let before = before.rsplit(|word| word == ";").next()?;
    let after = words(after);
    let after = after.split(|word| word == ";").next()?;
    let before: Vec<_> = before.iter().map(String::as_str).collect();
    let mut statement = before.clone();
    statement.extend(after.iter().map(String::as_str));

    let names = match before[..] {
        [.., qualifier, "."] => members(tables, qualifier, &statement),
        [.., "from" | "join" | "describe"] | ["\\", "d"] => table_names(tables),
        _ => {
            let mut names = columns_in_scope(tables, &statement);
            if !word.is_empty() {
                names.extend(table_names(tables));
                names.extend(sql_words(word));
            }
            names
        }
    };
    let prefix = word.to_lowercase();
    let matches = |name: &String| {
        let name = name.to_lowercase();
        name.starts_with(&prefix) || name.trim_start_matches('"').starts_with(&prefix)
    };
    Some((start, names.into_iter().filter(matches).collect()))
}

/// A quoted name starts at its quote.
fn word_start(earlier: &str, typed: &str) -> Option<usize> {
    let bare = typed.trim_end_matches(|it: char| it.is_alphanumeric() || it == '_');
    let is_outside_quotes = |&start: &usize| tokenize(&format!("{earlier}{}", &typed[..start])).1;
    Some(bare.len())
        .into_iter()
        .chain(typed.rfind('"'))
        .find(is_outside_quotes)
}

/// Each token as text, with names unquoted and in lower case.
fn words(sql: &str) -> Vec<String> {
    let (tokens, _) = tokenize(sql);
    let words = tokens.into_iter().map(|token| match token.token {
        Token::Word(word) => word.value.to_lowercase(),
        other => other.to_string(),
    });
    words.collect()
}

/// What may follow `qualifier` and a dot: an owner's tables, or the columns of a table or an alias.
fn members(tables: &[Table], qualifier: &str, statement: &[&str]) -> BTreeSet<String> {
    let is_meant = |table: &&Table| {
        let name = table.name.as_str();
        name == qualifier
            || statement.windows(2).any(|words| words == [name, qualifier])
            || statement
                .windows(3)
                .any(|words| words == [name, "as", qualifier])
    };
    let owned = tables.iter().filter(|table| table.owner == qualifier);
    let mut names: BTreeSet<_> = owned.map(|table| table.name.clone()).collect();
    names.extend(tables.iter().filter(is_meant).flat_map(columns));
    names
}

/// Each table with its owner, and bare if no other owner has one of that name.
fn table_names(tables: &[Table]) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for table in tables {
        names.insert(format!("{}.{}", table.owner, table.name));
        if tables.iter().filter(|it| it.name == table.name).count() == 1 {
            names.insert(table.name.clone());
        }
    }
    names
}

/// The columns of the tables that the statement names, or of all while it names none.
fn columns_in_scope(tables: &[Table], statement: &[&str]) -> BTreeSet<String> {
    let is_named = |table: &Table| statement.contains(&table.name.as_str());
    let names_none = !tables.iter().any(is_named);
    let in_scope = tables.iter().filter(|table| names_none || is_named(table));
    in_scope.flat_map(columns).collect()
}

/// A name is its owner's text, and the editor prints it as it is.
fn columns(table: &Table) -> impl Iterator<Item = String> {
    let names = table.schema.fields().iter().map(|field| field.name());
    names
        .filter(|name| !name.contains(char::is_control))
        .map(|name| identifier(name))
}

/// The name, in quotes if SQL needs them.
fn identifier(name: &str) -> String {
    let is_bare = matches!(name.as_bytes(), [b'a'..=b'z' | b'_', ..])
        && name
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        && !keywords().any(|keyword| keyword.eq_ignore_ascii_case(name));
    if is_bare {
        name.to_owned()
    } else {
        format!("\"{}\"", name.replace('"', "\"\""))
    }
}

/// Keywords and functions, in the case that `typed` starts with.
fn sql_words(typed: &str) -> impl Iterator<Item = String> {
    let is_upper = typed.starts_with(char::is_uppercase);
    keywords()
        .chain(functions())
        .map(move |word| match is_upper {
            true => word.to_uppercase(),
            false => word.to_lowercase(),
        })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::datatypes::{DataType, Field, Fields, Schema};

    use super::*;

    fn tables() -> Vec<Table> {
        let table = |owner: &str, name: &str, columns: &[&str]| {
            let fields = columns
                .iter()
                .map(|name| Field::new(*name, DataType::Utf8, true));
            Table {
                owner: owner.to_owned(),
                name: name.to_owned(),
                schema: Arc::new(Schema::new(fields.collect::<Fields>())),
            }
        };
        vec![
            table(
                "acme",
                "people",
                &["salary", "Zip Code", "order", "sal\x1b[2J"],
            ),
            table("acme", "visits", &["day"]),
            table("shop", "visits", &["day"]),
            table("shop", "purchases", &["sale"]),
        ]
    }

    /// What Tab offers at the `|`, which is on the last line.
    fn offered(sql: &str) -> Vec<String> {
        let (earlier, line) = sql.split_at(sql.rfind('\n').map_or(0, |at| at + 1));
        let (typed, after) = line.split_once('|').unwrap();
        offer(&tables(), earlier, typed, after)
            .unwrap_or_default()
            .1
    }

    #[test]
    fn keywords_and_functions_take_the_case_that_was_typed() {
        assert_eq!(offered("SEL|"), ["SELECT"]);
        assert_eq!(offered("sel|"), ["select"]);
        assert_eq!(offered("SELECT date_t|"), ["date_trunc"]);
    }

    #[test]
    fn only_tables_are_offered_where_a_table_belongs() {
        assert_eq!(offered("SELECT * FROM p|"), ["people", "purchases"]);
        assert_eq!(offered("SELECT * FROM\npe|"), ["people"]);
        assert_eq!(offered("\\d p|"), ["people", "purchases"]);
        assert_eq!(offered("SELECT * FROM shop.|"), ["purchases", "visits"]);
    }

    #[test]
    fn a_name_that_two_owners_have_is_offered_only_with_its_owner() {
        assert_eq!(offered("SELECT * FROM vi|"), [""; 0]);
        assert_eq!(offered("SELECT * FROM ac|"), ["acme.people", "acme.visits"]);
    }

    #[test]
    fn columns_come_from_the_tables_that_the_statement_names() {
        assert_eq!(offered("SELECT sal|"), ["salary", "sale"]);
        assert_eq!(offered("SELECT sal| FROM people"), ["salary"]);
        assert_eq!(offered("SELECT * FROM purchases\nWHERE sal|"), ["sale"]);
        assert_eq!(
            offered("SELECT * FROM people; SELECT sal| FROM purchases"),
            ["sale"]
        );
    }

    #[test]
    fn a_qualifier_chooses_its_tables_columns() {
        assert_eq!(offered("SELECT purchases.|"), ["sale"]);
        assert_eq!(
            offered("SELECT p.s| FROM people p, purchases AS q"),
            ["salary"]
        );
        assert_eq!(
            offered("SELECT q.s| FROM people p, purchases AS q"),
            ["sale"]
        );
    }

    #[test]
    fn a_name_is_quoted_where_sql_needs_it() {
        assert_eq!(offered("SELECT zi|"), ["\"Zip Code\""]);
        assert_eq!(offered("SELECT people.or|"), ["\"order\""]);
        assert_eq!(
            offer(&tables(), "", "SELECT 'é', \"Zip C", ""),
            Some((13, vec!["\"Zip Code\"".to_owned()]))
        );
    }

    #[test]
    fn a_name_with_a_control_character_is_not_offered() {
        assert_eq!(
            offered("SELECT people.|"),
            ["\"Zip Code\"", "\"order\"", "salary"]
        );
    }

    #[test]
    fn nothing_is_offered_in_a_string_or_a_parameter() {
        for sql in [
            "SELECT 'sal|",
            "SELECT 'a\nsal|",
            "SELECT '\"zi|",
            "SELECT $sal|",
        ] {
            assert_eq!(offered(sql), [""; 0], "{sql}");
        }
    }

    #[test]
    fn keywords_need_no_listing() {
        assert_eq!(
            offer(&[], "", "SELECT 1 WHER", ""),
            Some((9, vec!["WHERE".to_owned()]))
        );
    }
}
