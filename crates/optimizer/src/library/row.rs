//! One row of a call's arguments, as a function's body reads it.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, StringArray};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{
    DataType, Date32Type, Field, Float64Type, Int64Type, IntervalMonthDayNano,
    IntervalMonthDayNanoType, Time64NanosecondType, TimeUnit, TimestampMicrosecondType,
    TimestampMillisecondType, TimestampNanosecondType, TimestampSecondType,
};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::{ScalarValue, exec_datafusion_err};
use datafusion::error::{DataFusionError, Result};

/// Each method takes an argument's position, which must be of the type that the method reads.
pub(super) struct Row {
    pub(super) index: usize,
    /// A constant has one value.
    columns: Vec<ArrayRef>,
    /// That of all its timestamps.
    zone: Option<Tz>,
    /// The latest pattern, and what was made of it.
    compiled: RefCell<Option<(String, Rc<dyn Any>)>>,
}

impl Row {
    pub(super) fn new(columns: Vec<ArrayRef>, zone: Option<Tz>) -> Self {
        Self {
            index: 0,
            columns,
            zone,
            compiled: RefCell::default(),
        }
    }

    pub(super) fn count(&self) -> usize {
        self.columns.len()
    }

    fn cell(&self, position: usize) -> (&ArrayRef, usize) {
        let column = &self.columns[position];
        (column, self.index.min(column.len() - 1))
    }

    pub(super) fn data_type(&self, position: usize) -> &DataType {
        self.columns[position].data_type()
    }

    pub(super) fn is_null(&self, position: usize) -> bool {
        let (column, index) = self.cell(position);
        column.is_null(index) || column.data_type().is_null()
    }

    /// Reads an optional argument.
    pub(super) fn given<'a, T>(
        &'a self,
        position: usize,
        read: fn(&'a Self, usize) -> T,
    ) -> Option<T> {
        (position < self.count()).then(|| read(self, position))
    }

    pub(super) fn value(&self, position: usize) -> Result<ScalarValue> {
        let (column, index) = self.cell(position);
        ScalarValue::try_from_array(column, index)
    }

    /// Any value, as text.
    pub(super) fn shown(&self, position: usize) -> Result<String> {
        let (column, index) = self.cell(position);
        let options = FormatOptions::new().with_timestamp_format(Some("%F %T%.f"));
        let formatter = ArrayFormatter::try_new(column, &options)?;
        Ok(formatter.value(index).try_to_string()?)
    }

    pub(super) fn boolean(&self, position: usize) -> bool {
        let (column, index) = self.cell(position);
        column.as_boolean().value(index)
    }

    pub(super) fn integer(&self, position: usize) -> i64 {
        let (column, index) = self.cell(position);
        column.as_primitive::<Int64Type>().value(index)
    }

    pub(super) fn double(&self, position: usize) -> f64 {
        let (column, index) = self.cell(position);
        column.as_primitive::<Float64Type>().value(index)
    }

    pub(super) fn text(&self, position: usize) -> &str {
        let (column, index) = self.cell(position);
        match column.as_string_view_opt() {
            Some(views) => views.value(index),
            None => column.as_string::<i32>().value(index),
        }
    }

    pub(super) fn bytes(&self, position: usize) -> &[u8] {
        let (column, index) = self.cell(position);
        match column.data_type() {
            DataType::BinaryView => column.as_binary_view().value(index),
            DataType::Binary => column.as_binary::<i32>().value(index),
            _ => column.as_fixed_size_binary().value(index),
        }
    }

    pub(super) fn interval(&self, position: usize) -> IntervalMonthDayNano {
        let (column, index) = self.cell(position);
        column
            .as_primitive::<IntervalMonthDayNanoType>()
            .value(index)
    }

    pub(super) fn list(&self, position: usize) -> ArrayRef {
        let (column, index) = self.cell(position);
        column.as_list::<i32>().value(index)
    }

    pub(super) fn date(&self, position: usize) -> Result<NaiveDate> {
        let (column, index) = self.cell(position);
        let date = column.as_primitive::<Date32Type>().value_as_date(index);
        date.ok_or_else(out_of_range)
    }

    pub(super) fn time(&self, position: usize) -> Result<NaiveTime> {
        let (column, index) = self.cell(position);
        let times = column.as_primitive::<Time64NanosecondType>();
        times.value_as_time(index).ok_or_else(out_of_range)
    }

    /// A timestamp in its zone. One that has none is in UTC.
    pub(super) fn instant(&self, position: usize) -> Result<DateTime<FixedOffset>> {
        let (column, index) = self.cell(position);
        let utc = match column.data_type() {
            DataType::Timestamp(TimeUnit::Second, _) => column
                .as_primitive::<TimestampSecondType>()
                .value_as_datetime(index),
            DataType::Timestamp(TimeUnit::Millisecond, _) => column
                .as_primitive::<TimestampMillisecondType>()
                .value_as_datetime(index),
            DataType::Timestamp(TimeUnit::Microsecond, _) => column
                .as_primitive::<TimestampMicrosecondType>()
                .value_as_datetime(index),
            _ => column
                .as_primitive::<TimestampNanosecondType>()
                .value_as_datetime(index),
        };
        let utc = utc.ok_or_else(out_of_range)?.and_utc();
        Ok(match &self.zone {
            Some(zone) => utc.with_timezone(zone).fixed_offset(),
            None => utc.fixed_offset(),
        })
    }

    /// What a clock in a timestamp's zone shows.
    pub(super) fn timestamp(&self, position: usize) -> Result<NaiveDateTime> {
        let instant = self.instant(position)?;
        let local = instant.naive_utc().checked_add_offset(*instant.offset());
        local.ok_or_else(out_of_range)
    }

    /// What `compile` makes of a pattern. It runs again only where the pattern changes.
    pub(super) fn compiled<T: 'static>(
        &self,
        pattern: &str,
        compile: impl FnOnce(&str) -> Result<T>,
    ) -> Result<Rc<T>> {
        let mut latest = self.compiled.borrow_mut();
        if let Some((text, compiled)) = &*latest
            && text == pattern
            && let Ok(compiled) = compiled.clone().downcast()
        {
            return Ok(compiled);
        }
        let compiled = Rc::new(compile(pattern)?);
        *latest = Some((pattern.to_owned(), compiled.clone()));
        Ok(compiled)
    }
}

pub(super) fn out_of_range() -> DataFusionError {
    exec_datafusion_err!("a date, a time or an interval is out of range")
}

pub(super) fn text(text: Option<impl Into<String>>) -> ScalarValue {
    ScalarValue::Utf8(text.map(Into::into))
}

pub(super) fn json(text: Option<impl Into<String>>) -> ScalarValue {
    ScalarValue::LargeUtf8(text.map(Into::into))
}

pub(super) fn texts<T: AsRef<str>>(items: impl Iterator<Item = Option<T>>) -> ScalarValue {
    let items: StringArray = items.collect();
    let field = Arc::new(Field::new_list_field(DataType::Utf8, true));
    let offsets = OffsetBuffer::from_lengths([items.len()]);
    ScalarValue::List(ListArray::new(field, offsets, Arc::new(items), None).into())
}

pub(super) fn bytes(bytes: impl AsRef<[u8]>) -> ScalarValue {
    ScalarValue::Binary(Some(bytes.as_ref().to_vec()))
}

pub(super) fn count(count: usize) -> ScalarValue {
    ScalarValue::Int64(count.try_into().ok())
}

pub(super) fn date(date: NaiveDate) -> ScalarValue {
    ScalarValue::Date32(Some(Date32Type::from_naive_date(date)))
}

pub(super) fn timestamp(time: NaiveDateTime) -> ScalarValue {
    ScalarValue::TimestampMicrosecond(Some(time.and_utc().timestamp_micros()), None)
}

pub(super) fn interval(months: i64, days: i64, nanoseconds: i128) -> Result<ScalarValue> {
    match (months.try_into(), days.try_into(), nanoseconds.try_into()) {
        (Ok(months), Ok(days), Ok(nanoseconds)) => {
            Ok(ScalarValue::new_interval_mdn(months, days, nanoseconds))
        }
        _ => Err(out_of_range()),
    }
}
