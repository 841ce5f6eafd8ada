//! The seam between our rules and a scan that can apply a filter itself.

use std::fmt::Debug;
use std::sync::Arc;

use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::filter::FilterExec;

use crate::plan::Plan;

/// Predicate pushdown into scans.
pub trait Pushdown: Debug + Send + Sync {
    /// Whether `input` is a scan that can apply a filter.
    fn accepts(&self, input: &Plan) -> bool;

    /// Whether, in this whole plan, the values of rows may decide what a scan decodes.
    fn may_skip_by_keys(&self, plan: &Plan) -> bool;

    /// An operator that stands for `filter`, which has no limit, and whose input is accepted.
    /// `conjuncts` together say what its predicate does, in the order to evaluate them.
    fn push(&self, filter: &FilterExec, conjuncts: Vec<Conjunct>) -> Plan;
}

/// One of the conditions that a row must meet.
#[derive(Debug)]
pub struct Conjunct {
    /// The condition, over the scan's columns.
    pub predicate: Arc<dyn PhysicalExpr>,
    /// Whether it cannot fail, and always gives the same for the same values.
    pub is_pure: bool,
    /// Whether the rows that it drops may decide what is decoded.
    pub may_skip: bool,
}
