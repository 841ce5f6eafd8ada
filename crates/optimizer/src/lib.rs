//! In the enclave: our optimizer rules and expressions. They know DataFusion, and nothing of
//! grants, keys or the host.
//!
//! [`physical_rules`] lists them in order. Each has a file that is named for what it does.
#![forbid(unsafe_code)]

mod adaptive_filter;
mod build_sides;
mod cardinality;
mod decimals;
mod estimate;
mod grouping;
mod join_filters;
mod join_sides;
mod kernels;
mod passes;
mod plan;
mod predicates;
mod pushdown;
mod selectivity;
mod views;
mod yielding;

pub use crate::passes::{Passes, PhysicalRule, physical_rules, worker_rules};
pub use crate::pushdown::{Conjunct, Pushdown};
pub use crate::views::compact as compact_views;
