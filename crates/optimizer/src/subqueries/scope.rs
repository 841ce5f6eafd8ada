//! How one subquery depends on the rows of its outer query.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, JoinType, not_impl_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan, Operator, SortExpr};

use crate::functions::SPAN;
use crate::logical::{any_part, extend, filtered, join, map_parts, not_distinct, project};
use crate::types::scale;

pub(super) struct Scope<'a> {
    outer: &'a LogicalPlan,
    /// Conditions that the outer rows must meet anyway.
    outer_filters: &'a [Expr],
    /// The outer columns that the subquery names. Those of queries further out are constants here.
    references: Vec<Column>,
    names: &'a AliasGenerator,
}

/// A plan that names no outer column, and has the subquery's rows for all outer rows at once.
///
/// It has the subquery's columns under their own names, and those that `link` and `order` name.
pub(super) struct Lifted {
    pub(super) plan: LogicalPlan,
    pub(super) link: Link,
    /// The subquery's `ORDER BY`, which only a limit above it needs.
    pub(super) order: Vec<SortExpr>,
}

/// Which rows of a lifted plan belong to an outer row.
#[derive(Clone)]
pub(super) enum Link {
    /// Those that meet these conditions, which name outer columns.
    Conditions(Vec<Expr>),
    /// Those in which these columns hold the outer row's values, one for each reference. They come
    /// from the *domain*: the distinct values of the references, for which the outer plan runs
    /// again.
    Domain(Vec<Column>),
}

/// The columns of outer queries that a plan names.
pub(super) fn references(plan: &LogicalPlan) -> Vec<Column> {
    let mut columns = Vec::new();
    for reference in plan.all_out_ref_exprs() {
        if let Expr::OuterReferenceColumn(_, column) = reference
            && !columns.contains(&column)
        {
            columns.push(column);
        }
    }
    columns
}

pub(super) fn expressions(columns: &[Column]) -> Vec<Expr> {
    columns.iter().cloned().map(Expr::Column).collect()
}

/// The conditions that two copies of the domain have the same values.
pub(super) fn same_values(one: &[Column], other: &[Column]) -> Vec<Expr> {
    let pairs = expressions(one).into_iter().zip(expressions(other));
    pairs.map(|(one, other)| not_distinct(one, other)).collect()
}

impl Lifted {
    pub(super) fn new(plan: LogicalPlan, link: Link) -> Self {
        Self {
            plan,
            link,
            order: Vec::new(),
        }
    }

    /// The columns that are not the subquery's own.
    pub(super) fn hidden(&self) -> Vec<Column> {
        let mut all: Vec<_> = self
            .order
            .iter()
            .flat_map(|key| key.expr.column_refs())
            .cloned()
            .collect();
        match &self.link {
            Link::Conditions(conditions) => {
                all.extend(conditions.iter().flat_map(Expr::column_refs).cloned())
            }
            Link::Domain(columns) => all.extend(columns.iter().cloned()),
        }
        all.sort();
        all.dedup();
        all
    }
}

impl<'a> Scope<'a> {
    pub(super) fn new(
        outer: &'a LogicalPlan,
        outer_filters: &'a [Expr],
        subquery: &LogicalPlan,
        names: &'a AliasGenerator,
    ) -> Self {
        let mut references = references(subquery);
        references.retain(|column| outer.schema().has_column(column));
        Self {
            outer,
            outer_filters,
            references,
            names,
        }
    }

    /// A name that no other column of the statement has.
    pub(super) fn fresh(&self) -> Column {
        Column::new_unqualified(self.names.next("$column"))
    }

    /// Gives each expression a column of its own.
    pub(super) fn compute(
        &self,
        plan: LogicalPlan,
        values: Vec<Expr>,
    ) -> Result<(LogicalPlan, Vec<Column>)> {
        if values.is_empty() {
            return Ok((plan, Vec::new()));
        }
        let columns: Vec<_> = values.iter().map(|_| self.fresh()).collect();
        let named = values
            .into_iter()
            .zip(&columns)
            .map(|(value, column)| value.alias(&column.name));
        Ok((extend(plan, named)?, columns))
    }

    pub(super) fn is_correlated(&self, expression: &Expr) -> bool {
        any_part(
            expression,
            |part| matches!(part, Expr::OuterReferenceColumn(_, column) if self.references.contains(column)),
        )
    }

    pub(super) fn is_correlated_plan(&self, plan: &LogicalPlan) -> bool {
        references(plan)
            .iter()
            .any(|column| self.references.contains(column))
    }

    /// Puts the domain's columns in place of the outer ones.
    pub(super) fn substitute(&self, expression: Expr, domain: &[Column]) -> Result<Expr> {
        map_parts(expression, |part| {
            let Expr::OuterReferenceColumn(_, column) = &part else {
                return Ok(part);
            };
            let index = self
                .references
                .iter()
                .position(|reference| reference == column);
            Ok(index
                .and_then(|index| domain.get(index))
                .cloned()
                .map_or(part, Expr::Column))
        })
    }

    /// The expression, for a plan that has the outer rows.
    pub(super) fn on_outer_rows(&self, expression: Expr) -> Result<Expr> {
        self.substitute(expression, &self.references)
    }

    /// The conditions for joining a lifted plan to the outer rows.
    pub(super) fn outer_conditions(&self, link: &Link) -> Result<Vec<Expr>> {
        self.conditions(link, &self.references)
    }

    /// The conditions for joining a lifted plan to a copy of the domain.
    pub(super) fn conditions(&self, link: &Link, domain: &[Column]) -> Result<Vec<Expr>> {
        match link {
            Link::Conditions(all) => all
                .iter()
                .map(|condition| self.substitute(condition.clone(), domain))
                .collect(),
            Link::Domain(columns) => Ok(same_values(domain, columns)),
        }
    }

    /// Joins the domain in, so that any expression can use the outer values. Returns its columns
    /// too.
    pub(super) fn bind(&self, lifted: Lifted) -> Result<(Lifted, Vec<Column>)> {
        if let Link::Domain(columns) = lifted.link.clone() {
            return Ok((lifted, columns));
        }
        let (domain, columns) = self.domain()?;
        let plan = join(
            domain,
            JoinType::Inner,
            lifted.plan,
            self.conditions(&lifted.link, &columns)?,
        )?;
        Ok((
            Lifted {
                plan,
                link: Link::Domain(columns.clone()),
                order: lifted.order,
            },
            columns,
        ))
    }

    /// Returns columns that split the rows into those of each outer row, for an operator that works
    /// on all of a subquery's rows together. Equalities give them without the domain.
    pub(super) fn partition(&self, lifted: Lifted) -> Result<(Lifted, Vec<Column>)> {
        let Link::Conditions(conditions) = &lifted.link else {
            return self.bind(lifted);
        };
        let (keyed, mut conditions): (Vec<_>, Vec<_>) =
            conditions.iter().cloned().partition(Expr::any_column_refs);
        let sides = keyed
            .iter()
            .map(|condition| self.equality(condition, &lifted.plan));
        let Some((inner, outer)) = sides.collect::<Option<(Vec<_>, Vec<_>)>>() else {
            return self.bind(lifted);
        };
        let (plan, keys) = self.compute(lifted.plan, inner)?;
        conditions.extend(
            outer
                .into_iter()
                .zip(expressions(&keys))
                .map(|(outer, key)| outer.eq(key)),
        );
        Ok((
            Lifted {
                plan,
                link: Link::Conditions(conditions),
                order: lifted.order,
            },
            keys,
        ))
    }

    /// The inner and the outer side of an equality, if only one inner value can equal an outer one.
    fn equality(&self, condition: &Expr, plan: &LogicalPlan) -> Option<(Expr, Expr)> {
        let Expr::BinaryExpr(equality) = condition else {
            return None;
        };
        let (inner, outer) = match equality.left.any_column_refs() {
            true => (&*equality.left, &*equality.right),
            false => (&*equality.right, &*equality.left),
        };
        let inner_type = inner.get_type(plan.schema()).ok()?;
        let outer_type = outer.get_type(plan.schema()).ok()?;
        let both = |test: fn(&DataType) -> bool| test(&inner_type) && test(&outer_type);
        let is_exact = inner_type == outer_type
            || both(|kind| scale(kind).is_some())
            || both(DataType::is_string);
        let key = |side: &Expr| match inner_type {
            DataType::Interval(_) => SPAN.call([side.clone()]),
            _ => side.clone(),
        };
        let is_split =
            !self.is_correlated(inner) && !outer.any_column_refs() && !condition.is_volatile();
        (equality.op == Operator::Eq && is_split && is_exact).then(|| (key(inner), key(outer)))
    }

    /// At least the values that the references have in the outer rows, each once.
    pub(super) fn domain(&self) -> Result<(LogicalPlan, Vec<Column>)> {
        let types = expressions(&self.references)
            .iter()
            .map(|reference| reference.get_type(self.outer.schema()))
            .collect::<Result<Vec<_>>>()?;
        // One day and 24 hours are distinct, and yet each would find the other's rows.
        if types
            .iter()
            .any(|kind| matches!(kind, DataType::Interval(_)))
        {
            return not_impl_err!(
                "this subquery can use an interval of its outer query only in an equality"
            );
        }
        let rows = repeatable(self.outer.clone(), types.iter().any(DataType::is_floating))?;
        let filters = self
            .outer_filters
            .iter()
            .filter(|filter| !filter.is_volatile())
            .cloned();
        let (rows, columns) = self.compute(
            filtered(rows, filters.collect())?,
            expressions(&self.references),
        )?;
        let values = project(rows, expressions(&columns))?;
        Ok((LogicalPlan::Distinct(Distinct::All(values.into())), columns))
    }
}

/// A plan that has all the rows that any run of `plan` has. With `needs_floats`, to the last bit.
fn repeatable(plan: LogicalPlan, needs_floats: bool) -> Result<LogicalPlan> {
    let may_differ = |node: &LogicalPlan| {
        let chooses = matches!(
            node,
            LogicalPlan::Limit(_) | LogicalPlan::Window(_) | LogicalPlan::Distinct(Distinct::On(_))
        );
        let goes_by_arrival = matches!(node, LogicalPlan::Aggregate(aggregate)
            if aggregate.aggr_expr.iter().any(|function| needs_floats || depends_on_order(function)));
        chooses || goes_by_arrival || node.expressions().iter().any(Expr::is_volatile)
    };
    let passes_rows = match &plan {
        LogicalPlan::Limit(limit) => return repeatable((*limit.input).clone(), needs_floats),
        LogicalPlan::Join(join) => join.join_type == JoinType::Inner,
        LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Sort(_) => true,
        _ => false,
    };
    if passes_rows && !may_differ(&plan) {
        return plan
            .map_children(|child| repeatable(child, needs_floats).map(Transformed::yes))
            .data();
    }
    if plan.exists(|node| Ok(may_differ(node)))? {
        return not_impl_err!(
            "this subquery needs its outer rows twice, and a window, a limit, random(), a sum of floats \
             or an unordered aggregate could give other rows the second time; correlate it by equalities in its WHERE alone"
        );
    }
    Ok(plan)
}

/// The `first_value` that stands for a scalar subquery has an alias, and only one row to choose.
fn depends_on_order(function: &Expr) -> bool {
    let Expr::AggregateFunction(call) = function else {
        return false;
    };
    let names = [
        "array_agg",
        "first_value",
        "last_value",
        "nth_value",
        "string_agg",
    ];
    call.params.order_by.is_empty() && names.contains(&call.func.name())
}
