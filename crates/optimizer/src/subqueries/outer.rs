//! The outer rows, as they are joined to one subquery after another.

use std::sync::Arc;

use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, JoinType, ScalarValue, plan_datafusion_err};
use datafusion::error::Result;
use datafusion::functions::expr_fn::coalesce;
use datafusion::functions_aggregate::expr_fn::{count, first_value};
use datafusion::logical_expr::expr::SetQuantifier;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, Subquery,
    binary_expr, ident, lit, scalar_subquery, when,
};

use super::lift::row_count;
use super::scope::{Lifted, Scope, expressions, references};
use crate::functions::{SINGLE, opaque};
use crate::logical::{any_part, columns, filtered, join, map_parts, project};

pub(super) struct Outer<'a> {
    original: LogicalPlan,
    /// Conditions that the rows must meet anyway.
    filters: Vec<Expr>,
    joined: LogicalPlan,
    names: &'a AliasGenerator,
}

/// Whether a subquery has a row, or one whose value compares so: `EXISTS`, `IN`, `ANY` or `ALL`.
struct Search {
    subquery: LogicalPlan,
    comparison: Option<(Expr, Operator)>,
    is_negated: bool,
}

/// A lifted subquery under a name of its own.
struct Side {
    plan: LogicalPlan,
    values: Vec<Expr>,
    conditions: Vec<Expr>,
    name: String,
}

/// What a subquery that is one aggregate with no `GROUP BY` gives for each outer row.
struct Total {
    value: Expr,
    having: Expr,
}

pub(super) fn subquery_of(expression: &Expr) -> Option<&Subquery> {
    match expression {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(exists) => Some(&exists.subquery),
        Expr::InSubquery(test) => Some(&test.subquery),
        Expr::SetComparison(test) => Some(&test.subquery),
        _ => None,
    }
}

impl Search {
    fn of(expression: &Expr) -> Option<Self> {
        let (comparison, is_negated) = match expression {
            Expr::Not(inner) => {
                return Self::of(inner).map(|test| Self {
                    is_negated: !test.is_negated,
                    ..test
                });
            }
            Expr::Exists(exists) => (None, exists.negated),
            Expr::InSubquery(test) => (Some(((*test.expr).clone(), Operator::Eq)), test.negated),
            // `x < ALL (…)` is `NOT x >= ANY (…)`.
            Expr::SetComparison(test) => match test.quantifier {
                SetQuantifier::Any => (Some(((*test.expr).clone(), test.op)), false),
                SetQuantifier::All => (Some(((*test.expr).clone(), test.op.negate()?)), true),
            },
            _ => return None,
        };
        let mut subquery = &*subquery_of(expression)?.subquery;
        // These do not change the answer.
        loop {
            subquery = match subquery {
                LogicalPlan::Distinct(Distinct::All(input)) => input,
                LogicalPlan::Sort(sort) if sort.fetch.is_none() => &sort.input,
                LogicalPlan::Projection(projection) if comparison.is_none() => &projection.input,
                LogicalPlan::Limit(limit) if comparison.is_none() && limit.skip.is_none() => {
                    let Ok(None | Some(1..)) = row_count(limit.fetch.as_deref()) else {
                        break;
                    };
                    &limit.input
                }
                _ => break,
            };
        }
        Some(Self {
            subquery: subquery.clone(),
            comparison,
            is_negated,
        })
    }
}

impl<'a> Outer<'a> {
    pub(super) fn new(plan: LogicalPlan, filters: Vec<Expr>, names: &'a AliasGenerator) -> Self {
        Self {
            joined: plan.clone(),
            original: plan,
            filters,
            names,
        }
    }

    pub(super) fn into_plan(self) -> LogicalPlan {
        self.joined
    }

    /// Drops the rows where `condition` is not true, as far as a join can. Returns what is left of
    /// it.
    pub(super) fn keep_where(&mut self, condition: Expr) -> Result<Option<Expr>> {
        let Some(search) =
            Search::of(&condition).filter(|search| total_parts(&search.subquery).is_none())
        else {
            return map_parts(condition, |part| self.value(part)).map(Some);
        };
        let comparison = match search.comparison {
            Some((operand, operator)) => {
                Some((map_parts(operand, |part| self.value(part))?, operator))
            }
            None if references(&search.subquery).is_empty() => {
                return self.value_of(search).map(Some);
            }
            None => None,
        };
        let kind = if search.is_negated {
            JoinType::LeftAnti
        } else {
            JoinType::LeftSemi
        };
        let Some((operand, operator)) = comparison else {
            return self.join(kind, &search.subquery, None).map(|_| None);
        };
        self.join(
            kind,
            &search.subquery,
            Some(&|value| binary_expr(operand.clone(), operator, value)),
        )?;
        match search.is_negated {
            true => Ok(self
                .meets_null(&operand, &search.subquery)?
                .map(|meets_null| !meets_null)),
            false => Ok(None),
        }
    }

    /// For a subquery, joins it in and returns its value. Any other expression is returned as it
    /// is.
    pub(super) fn value(&mut self, expression: Expr) -> Result<Expr> {
        match &expression {
            // DataFusion forgets that a subquery with no row gives null.
            Expr::ScalarSubquery(scalar) if references(&scalar.subquery).is_empty() => {
                let is_nullable = scalar
                    .subquery
                    .schema()
                    .fields()
                    .iter()
                    .all(|field| field.is_nullable());
                Ok(if is_nullable {
                    expression
                } else {
                    opaque(expression)
                })
            }
            Expr::ScalarSubquery(scalar) => self.scalar(&scalar.subquery),
            _ => Search::of(&expression).map_or(Ok(expression), |search| self.value_of(search)),
        }
    }

    fn value_of(&mut self, search: Search) -> Result<Expr> {
        let subquery = &search.subquery;
        let is_found = match (self.total(subquery)?, search.comparison) {
            (Some(total), None) => total.having,
            (Some(total), Some((operand, operator))) => {
                total
                    .having
                    .and(binary_expr(operand, operator, total.value))
            }
            (None, None) => self.exists(subquery)?,
            (None, Some((operand, operator))) => {
                let compare = |value| binary_expr(operand.clone(), operator, value);
                let has_match = self.join(JoinType::LeftMark, subquery, Some(&compare))?;
                match self.meets_null(&operand, subquery)? {
                    Some(meets_null) => {
                        has_match.or(meets_null.and(lit(ScalarValue::Boolean(None))))
                    }
                    None => has_match,
                }
            }
        };
        Ok(if search.is_negated {
            !is_found
        } else {
            is_found
        })
    }

    fn exists(&mut self, subquery: &LogicalPlan) -> Result<Expr> {
        if !references(subquery).is_empty() {
            return self.join(JoinType::LeftMark, subquery, None);
        }
        let first = LogicalPlanBuilder::new(subquery.clone()).limit(0, Some(1))?;
        let rows = first
            .aggregate(Vec::<Expr>::new(), [count(lit(1))])?
            .build()?;
        Ok(scalar_subquery(Arc::new(rows)).gt(lit(0)))
    }

    /// Whether comparing `operand` with some value of the subquery gives null, unless it never can.
    fn meets_null(&mut self, operand: &Expr, subquery: &LogicalPlan) -> Result<Option<Expr>> {
        let value = only_column(subquery)?;
        let may_be_null = operand.nullable(self.joined.schema())? || may_hide_null(&self.original)?;
        let may_have_null = value.nullable(subquery.schema())? || may_hide_null(subquery)?;
        if !references(subquery).is_empty() && (may_be_null || may_have_null) {
            let has_null = |value: Expr| value.is_null().or(operand.clone().is_null());
            return self
                .join(JoinType::LeftMark, subquery, Some(&has_null))
                .map(Some);
        }
        let mut causes = Vec::new();
        if may_have_null {
            causes.push(self.exists(&filtered(subquery.clone(), vec![value.is_null()])?)?);
        }
        if may_be_null {
            causes.push(operand.clone().is_null().and(self.exists(subquery)?));
        }
        Ok(causes.into_iter().reduce(Expr::or))
    }

    fn scalar(&mut self, subquery: &LogicalPlan) -> Result<Expr> {
        if let Some(Total { value, having }) = self.total(subquery)? {
            return if having == lit(true) {
                Ok(value)
            } else {
                when(having, value).end()
            };
        }
        let scope = self.scope(subquery);
        let (rows, keys) = scope.partition(scope.lift(subquery)?)?;
        let outputs = [scope.fresh(), scope.fresh()];
        let functions = vec![
            first_value(only_column(subquery)?, Vec::new()).alias(&outputs[0].name),
            count(lit(1)).alias(&outputs[1].name),
        ];
        let plan = LogicalPlan::Aggregate(Aggregate::try_new(
            rows.plan.into(),
            expressions(&keys),
            functions,
        )?);
        let side = self.side(&scope, Lifted::new(plan, rows.link), expressions(&outputs))?;
        Ok(SINGLE.call(self.attach(JoinType::Left, side)?))
    }

    /// Spares the commonest subquery the domain. An outer row that matches nothing gets each
    /// function's value for no rows, and the select list is then computed on the outer rows.
    fn total(&mut self, subquery: &LogicalPlan) -> Result<Option<Total>> {
        let Some((total, aggregate)) = total_parts(subquery) else {
            return Ok(None);
        };
        let scope = self.scope(subquery);
        let outputs = columns(&aggregate.schema);
        let side = self.side(&scope, scope.by_outer_row(aggregate)?, outputs.clone())?;

        let mut results = Vec::new();
        for ((function, field), value) in aggregate
            .aggr_expr
            .iter()
            .zip(aggregate.schema.fields())
            .zip(&side.values)
        {
            let for_no_rows = match function.clone().unalias_nested().data {
                Expr::AggregateFunction(function) => {
                    function.func.default_value(field.data_type())?
                }
                _ => ScalarValue::Null,
            };
            let value = value.clone();
            results.push(if for_no_rows.is_null() {
                value
            } else {
                coalesce(vec![value, lit(for_no_rows)])
            });
        }
        let on_outer_rows = |expression: Expr| {
            let result = |part| {
                Ok(outputs
                    .iter()
                    .position(|it| *it == part)
                    .map_or(part, |it| results[it].clone()))
            };
            scope.on_outer_rows(map_parts(expression.unalias_nested().data, result)?)
        };
        let total = Total {
            value: on_outer_rows(total.value)?,
            having: on_outer_rows(total.having)?,
        };
        self.attach(JoinType::Left, side)?;
        Ok(Some(total))
    }

    /// Joins the subquery's rows whose value passes `test`, and returns a mark join's mark.
    fn join(
        &mut self,
        kind: JoinType,
        subquery: &LogicalPlan,
        test: Option<&dyn Fn(Expr) -> Expr>,
    ) -> Result<Expr> {
        let scope = self.scope(subquery);
        let value = test.map(|_| only_column(subquery)).transpose()?;
        let mut side = self.side(&scope, scope.lift(subquery)?, value.into_iter().collect())?;
        side.conditions
            .splice(0..0, test.map(|test| test(side.values[0].clone())));
        let name = side.name.clone();
        let mut outputs = columns(self.joined.schema());
        let is_ambiguous = self
            .joined
            .schema()
            .has_column_with_unqualified_name("mark");
        self.attach(kind, side)?;
        if kind != JoinType::LeftMark || is_ambiguous {
            return Ok(Expr::Column(Column::new(Some(name), "mark")));
        }
        // The mark loses its table once DataFusion finds that no column of the side is needed.
        outputs.push(ident("mark").alias(&name));
        self.joined = project(std::mem::take(&mut self.joined), outputs)?;
        Ok(ident(name))
    }

    fn scope(&self, subquery: &LogicalPlan) -> Scope<'_> {
        Scope::new(&self.original, &self.filters, subquery, self.names)
    }

    fn side(&self, scope: &Scope, lifted: Lifted, values: Vec<Expr>) -> Result<Side> {
        let name = self.names.next("__subquery");
        let qualified =
            |column: &Column| Expr::Column(Column::new(Some(name.as_str()), &column.name));
        let hidden = lifted.hidden();
        let qualify = |part: Expr| {
            Ok(part
                .try_as_col()
                .filter(|it| hidden.contains(it))
                .map(qualified)
                .unwrap_or(part))
        };
        let conditions = scope.outer_conditions(&lifted.link)?.into_iter();
        let conditions = conditions
            .map(|condition| map_parts(condition, qualify))
            .collect::<Result<_>>()?;

        // A mark join takes its mark's table from these columns, so there must be one.
        let values = if values.is_empty() && hidden.is_empty() {
            vec![lit(true)]
        } else {
            values
        };
        let (plan, values) = scope.compute(lifted.plan, values)?;
        let plan = project(plan, expressions(&[&values[..], &hidden].concat()))?;
        let plan = LogicalPlanBuilder::new(plan)
            .alias(name.as_str())?
            .build()?;
        Ok(Side {
            plan,
            values: values.iter().map(qualified).collect(),
            conditions,
            name,
        })
    }

    /// Returns the side's values.
    fn attach(&mut self, kind: JoinType, side: Side) -> Result<Vec<Expr>> {
        self.joined = join(
            std::mem::take(&mut self.joined),
            kind,
            side.plan,
            side.conditions,
        )?;
        Ok(side.values)
    }
}

/// Whether a scalar subquery, or the join that it has become, may give a null that the schemas
/// above it do not yet show.
fn may_hide_null(plan: &LogicalPlan) -> Result<bool> {
    let is_scalar = |part: &Expr| matches!(part, Expr::ScalarSubquery(_));
    plan.exists(|node| {
        Ok(
            matches!(node, LogicalPlan::Join(join) if join.join_type == JoinType::Left)
                || node.expressions().iter().any(|it| any_part(it, is_scalar)),
        )
    })
}

fn only_column(subquery: &LogicalPlan) -> Result<Expr> {
    let [column] = <[Expr; 1]>::try_from(columns(subquery.schema()))
        .map_err(|_| plan_datafusion_err!("a subquery must have one column there"))?;
    Ok(column)
}

/// The select list, the `HAVING` and the aggregate of a correlated subquery with no `GROUP BY`.
fn total_parts(subquery: &LogicalPlan) -> Option<(Total, &Aggregate)> {
    let (value, below) = match subquery {
        LogicalPlan::Projection(projection) => {
            (projection.expr.first()?.clone(), &*projection.input)
        }
        other => (columns(other.schema()).into_iter().next()?, other),
    };
    let (having, below) = match below {
        LogicalPlan::Filter(filter) => (filter.predicate.clone().is_true(), &*filter.input),
        other => (lit(true), other),
    };
    match below {
        LogicalPlan::Aggregate(aggregate)
            if aggregate.group_expr.is_empty() && !references(subquery).is_empty() =>
        {
            Some((Total { value, having }, aggregate))
        }
        _ => None,
    }
}
