//! Our rules on tables in memory. Each module is one topic.

mod cancellation;
mod physical;
mod reference;
