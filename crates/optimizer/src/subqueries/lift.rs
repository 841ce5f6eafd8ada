//! Frees a subquery's plan of outer columns, one node at a time, from the leaves up.

use std::sync::Arc;

use datafusion::common::{Column, JoinType, ScalarValue, not_impl_err};
use datafusion::error::Result;
use datafusion::functions::expr_fn::coalesce;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{
    Distinct, DistinctOn, Expr, ExprFunctionExt, Join, Limit, LogicalPlan, LogicalPlanBuilder,
    Sort, Union, Window, lit,
};

use super::scope::{Lifted, Link, Scope, expressions, same_values};
use crate::logical::{columns, filtered, join, join_conditions, map_parts, project};

impl Scope<'_> {
    pub(super) fn lift(&self, node: &LogicalPlan) -> Result<Lifted> {
        if !self.is_correlated_plan(node) {
            return Ok(Lifted::new(node.clone(), Link::Conditions(Vec::new())));
        }
        match node {
            LogicalPlan::Filter(filter) => self.filter(
                self.lift(&filter.input)?,
                split_conjunction_owned(filter.predicate.clone()),
            ),
            LogicalPlan::Projection(projection) => {
                let (input, outputs) =
                    self.resolve(self.lift(&projection.input)?, &projection.expr)?;
                keep(input, outputs)
            }
            LogicalPlan::SubqueryAlias(alias) => {
                let renamed = columns(alias.input.schema())
                    .into_iter()
                    .zip(alias.schema.iter());
                let renamed = renamed
                    .map(|(old, (table, field))| old.alias_qualified(table.cloned(), field.name()));
                keep(self.lift(&alias.input)?, renamed.collect())
            }
            LogicalPlan::Unnest(unnest) => {
                let input = self.lift(&unnest.input)?;
                let plan = LogicalPlanBuilder::new(input.plan).unnest_columns_with_options(
                    unnest.exec_columns.clone(),
                    unnest.options.clone(),
                )?;
                Ok(Lifted::new(plan.build()?, input.link))
            }
            LogicalPlan::Distinct(Distinct::All(rows)) => {
                let (input, keys) = self.partition(self.lift(rows)?)?;
                let rows = project(
                    input.plan,
                    [columns(rows.schema()), expressions(&keys)].concat(),
                )?;
                Ok(Lifted::new(
                    LogicalPlan::Distinct(Distinct::All(rows.into())),
                    input.link,
                ))
            }
            LogicalPlan::Distinct(Distinct::On(distinct)) if !self.names_outer_columns(node) => {
                self.distinct_on(distinct)
            }
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Limit(limit) => self.limit(limit),
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => self.sort(sort),
            LogicalPlan::Subquery(wrapper) => self.lift(&wrapper.subquery),
            LogicalPlan::Union(union) => self.union(union),
            LogicalPlan::Window(window) => self.window(window),
            _ => {
                not_impl_err!("an outer query's column in VALUES, DISTINCT ON or a recursive query")
            }
        }
    }

    fn names_outer_columns(&self, node: &LogicalPlan) -> bool {
        node.expressions()
            .iter()
            .any(|expression| self.is_correlated(expression))
    }

    /// The expressions of a node over `input`, with their names, and with no outer column.
    pub(super) fn resolve(&self, input: Lifted, outputs: &[Expr]) -> Result<(Lifted, Vec<Expr>)> {
        if !outputs.iter().any(|output| self.is_correlated(output)) {
            return Ok((input, outputs.to_vec()));
        }
        let (input, domain) = self.bind(input)?;
        let names = NamePreserver::new_for_projection();
        let resolved = |output: &Expr| {
            Ok(names
                .save(output)
                .restore(self.substitute(output.clone(), &domain)?))
        };
        Ok((input, outputs.iter().map(resolved).collect::<Result<_>>()?))
    }

    fn filter(&self, input: Lifted, conjuncts: Vec<Expr>) -> Result<Lifted> {
        let Lifted { plan, link, order } = input;
        let mut conditions = match link {
            Link::Conditions(conditions) => conditions,
            Link::Domain(ref domain) => {
                let conjuncts = self.conditions(&Link::Conditions(conjuncts), domain)?;
                return Ok(Lifted {
                    plan: filtered(plan, conjuncts)?,
                    link,
                    order,
                });
            }
        };
        let (correlated, own): (Vec<_>, Vec<_>) =
            conjuncts.into_iter().partition(|it| self.is_correlated(it));

        // The nodes above may drop or rename the columns that the conditions need.
        let mut needed: Vec<_> = correlated
            .iter()
            .flat_map(Expr::column_refs)
            .cloned()
            .collect();
        needed.sort();
        needed.dedup();
        let (plan, copies) = self.compute(filtered(plan, own)?, expressions(&needed))?;
        for condition in correlated {
            conditions.push(map_parts(condition, |part| {
                let index = part
                    .try_as_col()
                    .and_then(|column| needed.binary_search(column).ok());
                Ok(index.map_or(part, |index| Expr::Column(copies[index].clone())))
            })?);
        }
        Ok(Lifted {
            plan,
            link: Link::Conditions(conditions),
            order,
        })
    }

    fn sort(&self, sort: &Sort) -> Result<Lifted> {
        let keys: Vec<_> = sort.expr.iter().map(|key| key.expr.clone()).collect();
        let (input, keys) = self.resolve(self.lift(&sort.input)?, &keys)?;
        let (plan, keys) =
            self.compute(input.plan, keys.into_iter().map(Expr::unalias).collect())?;
        let order = sort
            .expr
            .iter()
            .zip(expressions(&keys))
            .map(|(old, key)| old.with_expr(key));
        Ok(Lifted {
            plan,
            link: input.link,
            order: order.collect(),
        })
    }

    /// Numbers each outer row's rows, and keeps a range of those numbers.
    fn limit(&self, limit: &Limit) -> Result<Lifted> {
        let skip = row_count(limit.skip.as_deref())?.unwrap_or(0);
        let fetch = row_count(limit.fetch.as_deref())?;
        let (input, keys) = self.partition(self.lift(&limit.input)?)?;
        let number = self.fresh();
        let mut numbering = row_number().partition_by(expressions(&keys));
        if !input.order.is_empty() {
            numbering = numbering.order_by(input.order.clone());
        }
        let numbered = Window::try_new(
            vec![numbering.build()?.alias(&number.name)],
            input.plan.into(),
        )?;
        let number = Expr::Column(number);
        let mut range = vec![number.clone().gt(lit(skip))];
        range.extend(fetch.map(|fetch| number.lt_eq(lit(skip + fetch))));
        Ok(Lifted {
            plan: filtered(LogicalPlan::Window(numbered), range)?,
            link: input.link,
            order: input.order,
        })
    }

    fn window(&self, window: &Window) -> Result<Lifted> {
        let (input, functions) = self.resolve(self.lift(&window.input)?, &window.window_expr)?;
        let (input, keys) = self.partition(input)?;
        let names = NamePreserver::new_for_projection();
        let partitioned = |function: Expr| {
            let name = names.save(&function);
            let mut function = function.unalias_nested().data;
            if let Expr::WindowFunction(function) = &mut function {
                function.params.partition_by.extend(expressions(&keys));
            }
            name.restore(function)
        };
        let plan = Window::try_new(
            functions.into_iter().map(partitioned).collect(),
            input.plan.into(),
        )?;
        Ok(Lifted::new(LogicalPlan::Window(plan), input.link))
    }

    fn distinct_on(&self, distinct: &DistinctOn) -> Result<Lifted> {
        let (input, keys) = self.partition(self.lift(&distinct.input)?)?;
        let keys = expressions(&keys);
        let by_keys = keys.iter().map(|key| key.clone().sort(true, false));
        let order = distinct
            .sort_expr
            .clone()
            .map(|order| by_keys.chain(order).collect());
        let on = [&keys[..], &distinct.on_expr].concat();
        let plan = DistinctOn::try_new(
            on,
            [&distinct.select_expr[..], &keys].concat(),
            order,
            input.plan.into(),
        )?;
        Ok(Lifted::new(
            LogicalPlan::Distinct(Distinct::On(plan)),
            input.link,
        ))
    }

    fn union(&self, union: &Union) -> Result<Lifted> {
        let mut shared: Option<Vec<Column>> = None;
        let mut inputs = Vec::new();
        for input in &union.inputs {
            let (lifted, domain) = self.bind(self.lift(input)?)?;
            let shared =
                shared.get_or_insert_with(|| domain.iter().map(|_| self.fresh()).collect());
            let names = union
                .schema
                .columns()
                .into_iter()
                .chain(shared.iter().cloned());
            let outputs = columns(input.schema())
                .into_iter()
                .chain(expressions(&domain))
                .zip(names);
            let outputs = outputs.map(|(output, name)| output.alias(name.name));
            inputs.push(Arc::new(project(lifted.plan, outputs)?));
        }
        let plan = LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?);
        Ok(Lifted::new(plan, Link::Domain(shared.unwrap_or_default())))
    }

    fn join(&self, node: &Join) -> Result<Lifted> {
        use JoinType::{Full, Inner, Left, LeftAnti, LeftMark, LeftSemi};
        let kind = node.join_type;
        let left = self.lift(&node.left)?;
        let right = self.lift(&node.right)?;
        let conditions: Vec<_> = join_conditions(node)
            .into_iter()
            .flat_map(split_conjunction_owned)
            .collect();

        if let (Inner, Link::Conditions(on_left), Link::Conditions(on_right)) =
            (kind, &left.link, &right.link)
        {
            let link = Link::Conditions([&on_left[..], on_right].concat());
            return self.filter(
                Lifted::new(join(left.plan, Inner, right.plan, Vec::new())?, link),
                conditions,
            );
        }
        let keeps_left = matches!(kind, Inner | Left | LeftSemi | LeftAnti | LeftMark);
        if keeps_left && !self.is_correlated_plan(&node.right) {
            let (left, conditions) = self.resolve(left, &conditions)?;
            let conditions = conditions.into_iter().map(Expr::unalias).collect();
            return Ok(Lifted::new(
                join(left.plan, kind, right.plan, conditions)?,
                left.link,
            ));
        }

        let (left, left_domain) = self.bind(left)?;
        let (mut right, mut right_domain) = self.bind(right)?;
        // A mark takes its table from the right side's columns, whichever of them are kept.
        if let (LeftMark, LogicalPlan::SubqueryAlias(side)) = (kind, &*node.right) {
            right.plan = LogicalPlanBuilder::new(right.plan)
                .alias(side.alias.clone())?
                .build()?;
            for column in &mut right_domain {
                column.relation = Some(side.alias.clone());
            }
        }
        let mut conditions = self.conditions(&Link::Conditions(conditions), &left_domain)?;
        conditions.extend(same_values(&left_domain, &right_domain));
        let plan = join(left.plan, kind, right.plan, conditions)?;
        let (plan, domain) = match kind {
            Full => {
                let pairs = expressions(&left_domain)
                    .into_iter()
                    .zip(expressions(&right_domain));
                self.compute(
                    plan,
                    pairs
                        .map(|(left, right)| coalesce(vec![left, right]))
                        .collect(),
                )?
            }
            _ if keeps_left => (plan, left_domain),
            _ => (plan, right_domain),
        };
        Ok(Lifted::new(plan, Link::Domain(domain)))
    }
}

/// Projects a lifted plan, which keeps its hidden columns.
fn keep(input: Lifted, outputs: Vec<Expr>) -> Result<Lifted> {
    let outputs = [outputs, expressions(&input.hidden())].concat();
    Ok(Lifted {
        plan: project(input.plan, outputs)?,
        link: input.link,
        order: input.order,
    })
}

/// The number of a `LIMIT` or an `OFFSET`.
pub(super) fn row_count(count: Option<&Expr>) -> Result<Option<u64>> {
    match count {
        None => Ok(None),
        Some(Expr::Literal(count, _)) if count.is_null() => Ok(None),
        Some(&Expr::Literal(ScalarValue::Int64(Some(count @ 0..)), _)) => {
            Ok(Some(count.unsigned_abs()))
        }
        Some(_) => {
            not_impl_err!("a LIMIT or OFFSET in a correlated subquery that is not a plain count")
        }
    }
}
