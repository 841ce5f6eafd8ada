//! Our rules on tables in memory. Each module is one topic.

mod cancellation;
mod join_order;
mod physical;
mod reference;
mod shared_aggregates;
mod spilling_join;
mod stand_ins;
mod stock;
mod windows;
