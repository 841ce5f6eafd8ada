//! What DataFusion asks of us while it plans.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::functions::expr_fn::random;
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannedRelation, PlannerResult, RawBinaryExpr, RelationPlanner,
    RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{ExprSchemable, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, TableFactor, TableSample, TableSampleKind, TableSampleUnit,
};

use crate::coercion::unify_times_of_day;
use crate::logical::{cast, replace};

/// `TABLESAMPLE`, which keeps each row with the given chance.
#[derive(Debug)]
pub(crate) struct Sampling;

/// Lets an operator take timestamps of two zones, or times of day in two units.
#[derive(Debug)]
pub(crate) struct MixedTimes;

impl RelationPlanner for Sampling {
    fn plan_relation(
        &self,
        mut table: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let sample = match &mut table {
            TableFactor::Table { sample, .. } | TableFactor::Derived { sample, .. } => {
                sample.take()
            }
            _ => None,
        };
        let Some(
            TableSampleKind::BeforeTableAlias(sample) | TableSampleKind::AfterTableAlias(sample),
        ) = sample
        else {
            return Ok(RelationPlanning::Original(Box::new(table)));
        };
        let share = percentage(&sample)? / 100.0;
        let plan = LogicalPlanBuilder::new(context.plan(table)?)
            .filter(random().lt(lit(share)))?
            .build()?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(
            plan, None,
        ))))
    }
}

fn percentage(sample: &TableSample) -> Result<f64> {
    let TableSample {
        modifier: _,
        name,
        quantity: Some(quantity),
        seed: None,
        bucket: None,
        offset: None,
    } = sample
    else {
        return not_impl_err!("a sample with a seed, a bucket or an offset");
    };
    // With no method, engines differ on whether a bare number counts rows.
    if !quantity
        .unit
        .map_or(name.is_some(), |unit| unit == TableSampleUnit::Percent)
    {
        return not_impl_err!(
            "a sample of a number of rows; write TABLESAMPLE BERNOULLI (percentage)"
        );
    }
    match quantity.value.to_string().parse() {
        Ok(percentage @ 0.0..=100.0) => Ok(percentage),
        _ => plan_err!("a sample's percentage must be a number from 0 to 100"),
    }
}

impl ExprPlanner for MixedTimes {
    fn plan_binary_op(
        &self,
        mut binary: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        if binary.op == BinaryOperator::Minus
            && let Ok(DataType::Timestamp(unit, Some(right_zone))) = binary.right.get_type(schema)
            && let Ok(DataType::Timestamp(_, Some(zone))) = binary.left.get_type(schema)
            && zone != right_zone
        {
            replace(&mut binary.right, |right| {
                cast(right, DataType::Timestamp(unit, Some(zone)))
            });
        }
        // Asking for the type of every operand would take quadratic time in a long chain.
        if !matches!(binary.op, BinaryOperator::And | BinaryOperator::Or)
            && let Ok(right @ (DataType::Time32(_) | DataType::Time64(_))) =
                binary.right.get_type(schema)
            && let Ok(left) = binary.left.get_type(schema)
        {
            unify_times_of_day(&mut [&mut binary.left, &mut binary.right], &[left, right]);
        }
        Ok(PlannerResult::Original(binary))
    }
}
