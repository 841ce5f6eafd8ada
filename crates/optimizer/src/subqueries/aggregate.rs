//! Lifts an aggregate. One with no `GROUP BY` has a row even for an outer row that matches nothing.

use datafusion::common::{JoinType, not_impl_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::{count, grouping};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, grouping_set_to_exprlist};
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, LogicalPlan, lit};

use super::scope::{Lifted, Link, Scope, expressions};
use crate::logical::{filtered, join};

impl Scope<'_> {
    pub(super) fn aggregate(&self, node: &Aggregate) -> Result<Lifted> {
        let has_total = match &node.group_expr[..] {
            [Expr::GroupingSet(GroupingSet::GroupingSets(sets))] => sets.iter().any(Vec::is_empty),
            [] | [Expr::GroupingSet(_)] => true,
            _ => false,
        };
        if has_total {
            self.with_empty_totals(node)
        } else {
            self.by_outer_row(node)
        }
    }

    /// Gives no row for an outer row that matches nothing.
    pub(super) fn by_outer_row(&self, node: &Aggregate) -> Result<Lifted> {
        self.require_own(node)?;
        let outputs = [&node.group_expr[..], &node.aggr_expr].concat();
        let (input, mut groups) = self.resolve(self.lift(&node.input)?, &outputs)?;
        let functions = groups.split_off(node.group_expr.len());
        let (input, keys) = self.partition(input)?;
        groups.extend(expressions(&keys));
        let plan = Aggregate::try_new(input.plan.into(), groups, functions)?;
        Ok(Lifted::new(LogicalPlan::Aggregate(plan), input.link))
    }

    /// Gives each outer value at least one row, which the functions skip if it is only padding.
    fn with_empty_totals(&self, node: &Aggregate) -> Result<Lifted> {
        self.require_own(node)?;
        let input = self.lift(&node.input)?;
        let (domain, keys) = self.domain()?;
        let (rows, marks) = self.compute(input.plan, vec![lit(true)])?;
        let padded = join(
            domain,
            JoinType::Left,
            rows,
            self.conditions(&input.link, &keys)?,
        )?;
        let mark = Expr::Column(marks[0].clone());

        let names = NamePreserver::new_for_projection();
        let mut functions = Vec::new();
        for original in &node.aggr_expr {
            let mut function = self
                .substitute(original.clone(), &keys)?
                .unalias_nested()
                .data;
            if let Expr::AggregateFunction(function) = &mut function
                && function.func.name() != "grouping"
            {
                let filters = function
                    .params
                    .filter
                    .take()
                    .map(|filter| *filter)
                    .into_iter();
                function.params.filter =
                    conjunction(filters.chain([mark.clone().is_not_null()])).map(Box::new);
            }
            functions.push(names.save(original).restore(function));
        }

        // Padding makes a group in every grouping set, and only the empty set may keep it.
        let mut output = |function: Expr| {
            let column = self.fresh();
            functions.push(function.alias(&column.name));
            Expr::Column(column)
        };
        let grouped = grouping_set_to_exprlist(&node.group_expr)?.into_iter();
        let is_total = conjunction(grouped.map(|key| output(grouping(key.clone())).eq(lit(1))));
        let is_kept = is_total.map(|is_total| is_total.or(output(count(mark)).gt(lit(0))));

        let groups = [node.group_expr.clone(), expressions(&keys)].concat();
        let plan = LogicalPlan::Aggregate(Aggregate::try_new(padded.into(), groups, functions)?);
        Ok(Lifted::new(
            filtered(plan, is_kept.into_iter().collect())?,
            Link::Domain(keys),
        ))
    }

    fn require_own(&self, node: &Aggregate) -> Result<()> {
        // By the standard, such a function belongs to the outer query.
        if node
            .aggr_expr
            .iter()
            .any(|function| self.is_correlated(function) && !function.any_column_refs())
        {
            return not_impl_err!(
                "an aggregate in a subquery whose arguments are all the outer query's columns"
            );
        }
        if matches!(&node.group_expr[..], [sets @ Expr::GroupingSet(_)] if self.is_correlated(sets))
        {
            return not_impl_err!("an outer query's column in a subquery's grouping sets");
        }
        Ok(())
    }
}
