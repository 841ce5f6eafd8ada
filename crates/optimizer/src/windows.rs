//! Windows that need no sort of all their rows.

mod by_hash;
mod partitions;
mod top_rows;

pub(crate) use self::by_hash::{HashWindowExec, may_hash};
pub(crate) use self::top_rows::TopRows;
