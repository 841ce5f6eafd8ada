//! Window functions, with less sorting, and without a step for each row.

mod by_hash;
mod calls;
mod frames;
mod in_order;
mod sliding;
mod top_rows;

pub(crate) use self::by_hash::{HashWindowExec, may_hash};
pub(crate) use self::in_order::choose;
pub(crate) use self::top_rows::TopRows;
