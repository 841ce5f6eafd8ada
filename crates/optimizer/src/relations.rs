//! Corrects each relation in a `FROM` as soon as it is planned, before anything is built on it.

use std::cell::Cell;

use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::TableFactor;

use crate::dependencies;
use crate::logical::map_nodes;

#[derive(Debug)]
pub(crate) struct Relations;

thread_local! {
    /// Planning a relation asks every planner again, and this one must then let it pass.
    static IS_ASKED_AGAIN: Cell<bool> = const { Cell::new(false) };
}

impl RelationPlanner for Relations {
    fn plan_relation(
        &self,
        table: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if IS_ASKED_AGAIN.take() {
            return Ok(RelationPlanning::Original(Box::new(table)));
        }
        let is_call = matches!(
            table,
            TableFactor::Table { args: Some(_), .. } | TableFactor::Function { .. }
        );
        let call = is_call.then(|| table.to_string());
        IS_ASKED_AGAIN.set(true);
        let mut plan = dependencies::of_relation(context.plan(table)?)?;
        if let Some(call) = call {
            plan = named_by_call(plan, &call)?;
        }
        let planned = PlannedRelation::new(plan, None);
        Ok(RelationPlanning::Planned(Box::new(planned)))
    }
}

/// DataFusion tells scans apart by name, and gives all calls of a table function one name. It would
/// take a subquery on `range(7)` for the same one on `range(5)`, and compute only that.
fn named_by_call(plan: LogicalPlan, call: &str) -> Result<LogicalPlan> {
    map_nodes(plan, |node| match node {
        LogicalPlan::TableScan(scan) => {
            let renamed = LogicalPlanBuilder::scan(TableReference::bare(call), scan.source, None)?;
            renamed.alias(scan.table_name)?.build()
        }
        other => Ok(other),
    })
}
