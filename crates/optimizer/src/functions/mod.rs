//! The functions that our rewrites put in a plan. SQL cannot name them.

mod arithmetic;
mod correlation;
mod date_trunc;
mod extremes;
mod fold;
mod framed;
mod has;
mod internal;
mod keys;
mod once;
mod opaque;
mod similar;
mod single;
mod structs;
mod sum;

use std::sync::Arc;

use datafusion::logical_expr::ScalarUDF;

pub(crate) use self::arithmetic::{CHECKED, FITS, PRODUCT, QUOTIENT, within_precision};
pub(crate) use self::date_trunc::DATE_TRUNC;
pub(crate) use self::extremes::Extreme;
pub(crate) use self::fold::overflow;
pub(crate) use self::framed::Framed;
pub(crate) use self::has::HAS;
pub(crate) use self::internal::PREFIX;
pub(crate) use self::keys::{CANONICAL, SPAN, canonical_floats};
pub(crate) use self::once::{BETWEEN, FIRST_KNOWN};
pub(crate) use self::opaque::{EACH_ROW, opaque, ticks_per_day, unrelated};
pub(crate) use self::similar::SIMILAR_PATTERN;
pub(crate) use self::single::SINGLE;
pub(crate) use self::structs::MASKED;
pub(crate) use self::sum::Sum;

/// What must be registered to read one of our plans from its serialized form.
pub fn internal_functions() -> Vec<Arc<ScalarUDF>> {
    let all = [
        &BETWEEN,
        &CANONICAL,
        &CHECKED,
        &DATE_TRUNC,
        &FIRST_KNOWN,
        &FITS,
        &HAS,
        &MASKED,
        &opaque::OPAQUE,
        &EACH_ROW,
        &PRODUCT,
        &QUOTIENT,
        &SIMILAR_PATTERN,
        &SINGLE,
        &SPAN,
        &opaque::UNKNOWN,
    ];
    all.into_iter().map(|function| function.udf()).collect()
}
