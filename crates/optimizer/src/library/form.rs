//! How a function is declared: `"pad|fill(text TEXT, width BIGINT?) TEXT"` has two names, takes one
//! or two arguments, and gives text. `...` after the last type lets it repeat.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::error::Result;

use super::row::Row;
use crate::types::{UTC, scale};

/// Gives one row's result. It is not called where an argument is null, unless that is of `ANY` type.
type Body = fn(&Row) -> Result<ScalarValue>;

#[derive(Debug)]
pub(super) struct Form {
    pub(super) usage: &'static str,
    pub(super) about: &'static str,
    pub(super) body: Body,
    /// Whether it stands in for DataFusion's function only where its last argument has no `%`.
    pub(super) takes_picture: bool,
}

/// A form, with its usage read.
#[derive(Debug)]
pub(super) struct Overload {
    pub(super) form: &'static Form,
    parameters: Vec<Kind>,
    required: usize,
    repeats: bool,
    returns: Kind,
}

/// The types that a parameter takes, or that a result has.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Any,
    Boolean,
    Integer,
    Double,
    /// Any number, in its own type.
    Number,
    Text,
    /// Text. As a result it has 64-bit offsets, which no stored text has, and so is known as JSON.
    Json,
    Bytes,
    Uuid,
    Date,
    Time,
    Timestamp,
    /// A timestamp that has a zone.
    Instant,
    Interval,
    List,
    Doubles,
    Texts,
    /// An item of the first argument.
    Item,
    /// A number for each distinct item.
    Counts,
}

impl Form {
    pub(super) const fn new(usage: &'static str, about: &'static str, body: Body) -> Self {
        Self {
            usage,
            about,
            body,
            takes_picture: false,
        }
    }

    pub(super) const fn with_picture(self) -> Self {
        Self {
            takes_picture: true,
            ..self
        }
    }
}

/// A usage's names, its parameters, and what follows them.
pub(super) fn parts(usage: &str) -> (&str, &str, &str) {
    let (names, rest) = usage.split_once('(').expect("a usage has parentheses");
    let (parameters, result) = rest.rsplit_once(')').expect("a usage has parentheses");
    (names, parameters, result.trim())
}

pub(super) fn names(usage: &str) -> impl Iterator<Item = &str> {
    parts(usage).0.split('|')
}

impl Overload {
    pub(super) fn of(form: &'static Form) -> Self {
        let (_, parameters, result) = parts(form.usage);
        let types = parameters.split(", ").filter_map(|it| it.split(' ').nth(1));
        let types: Vec<_> = types.collect();
        let kind = |name: &&str| Kind::named(name.trim_end_matches(['?', '.']));
        Self {
            form,
            parameters: types.iter().map(kind).collect(),
            required: types.iter().filter(|it| !it.ends_with(['?', '.'])).count(),
            repeats: parameters.ends_with("..."),
            returns: Kind::named(result),
        }
    }

    pub(super) fn takes(&self, types: &[DataType]) -> bool {
        let fits = |(index, found)| self.parameter(index).takes(found);
        types.len() >= self.required
            && (self.repeats || types.len() <= self.parameters.len())
            && types.iter().enumerate().all(fits)
    }

    pub(super) fn parameter(&self, index: usize) -> Kind {
        self.parameters[index.min(self.parameters.len() - 1)]
    }

    pub(super) fn result(&self, types: &[DataType]) -> DataType {
        match (self.returns, types.first()) {
            (Kind::Item, Some(list)) => item(list).cloned().unwrap_or(DataType::Null),
            (Kind::Counts, Some(list)) => {
                let key = item(list).cloned().unwrap_or(DataType::Null);
                DataType::Map(count_entries(key), false)
            }
            (Kind::Json, _) => DataType::LargeUtf8,
            (kind, _) => kind.read_as(&DataType::Null),
        }
    }
}

fn item(list: &DataType) -> Option<&DataType> {
    match list {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            Some(item.data_type())
        }
        _ => None,
    }
}

pub(super) fn count_entries(key: DataType) -> Arc<Field> {
    let fields = vec![
        Field::new("key", key, false),
        Field::new("value", DataType::Int64, true),
    ];
    Arc::new(Field::new_struct("entries", fields, false))
}

fn list_of(item: DataType) -> DataType {
    DataType::List(Arc::new(Field::new_list_field(item, true)))
}

impl Kind {
    fn named(name: &str) -> Self {
        match name {
            "ANY" => Self::Any,
            "BOOLEAN" => Self::Boolean,
            "BIGINT" => Self::Integer,
            "DOUBLE" => Self::Double,
            "NUMBER" => Self::Number,
            "TEXT" => Self::Text,
            "JSON" => Self::Json,
            "MAP" => Self::Counts,
            "BYTEA" => Self::Bytes,
            "UUID" => Self::Uuid,
            "DATE" => Self::Date,
            "TIME" => Self::Time,
            "TIMESTAMP" => Self::Timestamp,
            "TIMESTAMPTZ" => Self::Instant,
            "INTERVAL" => Self::Interval,
            "LIST" => Self::List,
            "DOUBLE[]" => Self::Doubles,
            "TEXT[]" => Self::Texts,
            "ITEM" => Self::Item,
            _ => unreachable!("a usage names the type {name}"),
        }
    }

    fn takes(self, found: &DataType) -> bool {
        use DataType::{Date32, Date64, Duration, Interval, Time32, Time64, Timestamp};
        match (self, found) {
            (Self::Any, _) | (_, DataType::Null) => true,
            (_, DataType::Dictionary(_, values)) => self.takes(values),
            (Self::Boolean, _) => *found == DataType::Boolean,
            (Self::Integer, _) => scale(found) == Some(0),
            (Self::Double | Self::Number, _) => found.is_numeric(),
            (Self::Bytes, _) => found.is_string() || found.is_binary(),
            (Self::Uuid, _) => *found == Self::Uuid.read_as(found),
            (Self::Date | Self::Timestamp, Date32 | Date64)
            | (Self::Time, Time32(_) | Time64(_))
            | (Self::Timestamp, Timestamp(..))
            | (Self::Instant, Timestamp(_, Some(_)))
            | (Self::Interval, Interval(_) | Duration(_)) => true,
            (Self::Text | Self::Json | Self::Timestamp | Self::Interval, _) => found.is_string(),
            (Self::List, _) => item(found).is_some(),
            (Self::Doubles, _) => item(found).is_some_and(|it| Self::Double.takes(it)),
            (Self::Texts, _) => item(found).is_some_and(|it| Self::Text.takes(it)),
            _ => false,
        }
    }

    /// The type in which a body reads an argument of the type `found`.
    pub(super) fn read_as(self, found: &DataType) -> DataType {
        match (self, found) {
            (_, DataType::Dictionary(_, values)) => self.read_as(values),
            (Self::Any | Self::Number | Self::Item | Self::Counts, _)
            | (Self::Timestamp | Self::Instant, DataType::Timestamp(..)) => found.clone(),
            (Self::Boolean, _) => DataType::Boolean,
            (Self::Integer, _) => DataType::Int64,
            (Self::Double, _) => DataType::Float64,
            (Self::Text | Self::Json, DataType::Utf8View) => DataType::Utf8View,
            (Self::Text | Self::Json, _) => DataType::Utf8,
            (Self::Bytes, DataType::Utf8View | DataType::BinaryView) => DataType::BinaryView,
            (Self::Bytes, _) => DataType::Binary,
            (Self::Uuid, _) => DataType::FixedSizeBinary(16),
            (Self::Date, _) => DataType::Date32,
            (Self::Time, _) => DataType::Time64(TimeUnit::Nanosecond),
            (Self::Timestamp, _) => DataType::Timestamp(TimeUnit::Microsecond, None),
            (Self::Instant, _) => DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
            (Self::Interval, _) => DataType::Interval(IntervalUnit::MonthDayNano),
            (Self::List, _) => list_of(item(found).cloned().unwrap_or(DataType::Null)),
            (Self::Doubles, _) => list_of(DataType::Float64),
            (Self::Texts, _) => list_of(DataType::Utf8),
        }
    }
}
