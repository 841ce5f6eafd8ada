//! Finds the columns of a `FROM` clause, and gives its joins their `ON`.

use datafusion::common::{DFSchemaRef, internal_datafusion_err, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, Expr, Ident, JoinConstraint, JoinOperator, SetExpr, TableFactor,
    TableWithJoins, With,
};
use futures::FutureExt;

use super::references::{Visible, substitute};
use crate::syntax::as_of;
use crate::syntax::names::{self, bare, binary, call, quoted};
use crate::syntax::templates::{select, under};

pub(super) struct Tables<'a> {
    pub(super) state: &'a SessionState,
    /// The `WITH` clauses in scope, from the outermost in.
    pub(super) withs: Vec<&'a With>,
}

/// Whose rows a join gives.
#[derive(Clone, Copy, PartialEq)]
enum Kept {
    /// Both sides' columns, and a left row in each.
    Left,
    /// Both sides' columns, and a right row in each.
    Right,
    Either,
    OnlyLeft,
    OnlyRight,
}

pub(super) fn has_using(tables: &TableWithJoins) -> bool {
    let is_nested = |factor: &TableFactor| match factor {
        TableFactor::NestedJoin {
            table_with_joins, ..
        } => has_using(table_with_joins),
        _ => false,
    };
    is_nested(&tables.relation)
        || tables.joins.iter().any(|join| {
            let is_merging = |(_, on): (_, &mut _)| {
                matches!(on, JoinConstraint::Using(_) | JoinConstraint::Natural)
            };
            is_nested(&join.relation)
                || parts(&mut join.join_operator.clone()).is_some_and(is_merging)
        })
}

pub(in crate::syntax) fn constraint(operator: &mut JoinOperator) -> Option<&mut JoinConstraint> {
    parts(operator).map(|(_, constraint)| constraint)
}

fn parts(operator: &mut JoinOperator) -> Option<(Kept, &mut JoinConstraint)> {
    use JoinOperator as Join;
    match operator {
        Join::Join(on)
        | Join::Inner(on)
        | Join::Left(on)
        | Join::LeftOuter(on)
        | Join::AsOf { constraint: on, .. }
        | Join::CrossJoin(on) => Some((Kept::Left, on)),
        Join::Right(on) | Join::RightOuter(on) => Some((Kept::Right, on)),
        Join::FullOuter(on) => Some((Kept::Either, on)),
        Join::LeftSemi(on) | Join::LeftAnti(on) => Some((Kept::OnlyLeft, on)),
        Join::RightSemi(on) | Join::RightAnti(on) => Some((Kept::OnlyRight, on)),
        _ => None,
    }
}

impl Tables<'_> {
    /// Returns the columns that `*` stands for.
    pub(super) fn write_out(&self, from: &mut [TableWithJoins]) -> Result<Vec<Visible>> {
        let mut before = Vec::new();
        let each = from
            .iter_mut()
            .map(|tables| self.joins(tables, &mut before));
        Ok(each.collect::<Result<Vec<_>>>()?.concat())
    }

    /// `before` has the tables that a lateral one may name.
    fn joins(
        &self,
        tables: &mut TableWithJoins,
        before: &mut Vec<TableFactor>,
    ) -> Result<Vec<Visible>> {
        let mut left = self.factor(&mut tables.relation, before)?;
        for join in &mut tables.joins {
            let mut right = self.factor(&mut join.relation, before)?;
            let is_as_of = matches!(join.join_operator, JoinOperator::AsOf { .. });
            let Some((kept, constraint)) = parts(&mut join.join_operator) else {
                continue;
            };
            let keys: Vec<_> = match constraint {
                JoinConstraint::Using(names) => {
                    let key = |name| {
                        bare(name).ok_or_else(|| {
                            plan_datafusion_err!("USING takes bare names, not {name}")
                        })
                    };
                    names.iter().map(key).collect::<Result<_>>()?
                }
                JoinConstraint::Natural => {
                    let names = right.iter().map(|column| column.name.clone());
                    names
                        .filter(|name| left.iter().any(|column| column.name == *name))
                        .collect()
                }
                JoinConstraint::On(condition) => {
                    substitute(condition, &[&left[..], &right].concat());
                    Vec::new()
                }
                JoinConstraint::None => Vec::new(),
            };
            if let JoinConstraint::Using(_) | JoinConstraint::Natural = constraint {
                let mut condition = merge(&keys, kept, &mut left, &mut right)?;
                if is_as_of {
                    order_by_last_key(&mut condition);
                }
                *constraint = JoinConstraint::On(condition);
            }
            match kept {
                Kept::OnlyLeft => {}
                Kept::OnlyRight => left = right,
                _ => left.extend(right),
            }
        }
        Ok(left)
    }

    fn factor(
        &self,
        factor: &mut TableFactor,
        before: &mut Vec<TableFactor>,
    ) -> Result<Vec<Visible>> {
        if let TableFactor::NestedJoin {
            table_with_joins,
            alias,
        } = factor
        {
            let Some(alias) = alias.clone() else {
                return self.joins(table_with_joins, before);
            };
            // Under one name, it is the query of all its columns.
            let mut subquery = select(vec![(**table_with_joins).clone()], |_| ())?;
            if let SetExpr::Select(select) = &mut *subquery.body {
                let columns = self.write_out(&mut select.from)?;
                super::references::rewrite(select, None, &columns)?;
            }
            *factor = TableFactor::Derived {
                lateral: false,
                subquery,
                alias: Some(alias),
                sample: None,
            };
        }
        // A column with no table's name could not be told from the other side's.
        let mut schema = self.columns(factor, before)?;
        if schema.iter().any(|(table, _)| table.is_none())
            && let TableFactor::Derived { alias, .. } | TableFactor::UNNEST { alias, .. } = factor
        {
            *alias = Some(names::alias(quoted(&format!("$table{}", before.len()))));
            schema = self.columns(factor, before)?;
        }
        before.push(factor.clone());
        let visible = |column: datafusion::common::Column| {
            let table = column.relation.iter().flat_map(|table| table.to_vec());
            let path: Vec<Ident> = table
                .chain([column.name.clone()])
                .map(|part| quoted(&part))
                .collect();
            Visible {
                name: column.name,
                value: Expr::CompoundIdentifier(path),
                is_merged: false,
            }
        };
        Ok(schema.columns().into_iter().map(visible).collect())
    }

    /// Has DataFusion plan `SELECT * FROM factor`.
    fn columns(&self, factor: &TableFactor, before: &[TableFactor]) -> Result<DFSchemaRef> {
        let is_lateral = matches!(
            factor,
            TableFactor::Derived { lateral: true, .. } | TableFactor::UNNEST { .. }
        );
        if !is_lateral || before.is_empty() {
            return self.plan(std::slice::from_ref(factor));
        }
        let width = self.plan(before)?.fields().len();
        let all = self.plan(&[before, std::slice::from_ref(factor)].concat())?;
        let own = all
            .iter()
            .skip(width)
            .map(|(table, field)| (table.cloned(), field.clone()));
        Ok(
            datafusion::common::DFSchema::new_with_metadata(own.collect(), Default::default())?
                .into(),
        )
    }

    fn plan(&self, factors: &[TableFactor]) -> Result<DFSchemaRef> {
        let table = |factor: &TableFactor| TableWithJoins {
            relation: factor.clone(),
            joins: Vec::new(),
        };
        let query = select(factors.iter().map(table).collect(), |_| ())?;
        let query = under(self.withs.iter().copied(), query)?;
        let mut statement = ast::Statement::Query(query);
        as_of::mark(&mut statement)?;
        let statement = Statement::Statement(Box::new(statement));
        let plan = self.state.statement_to_plan(statement).now_or_never();
        Ok(plan
            .ok_or_else(|| internal_datafusion_err!("the catalog kept the planner waiting"))??
            .schema()
            .clone())
    }
}

/// Each key makes the join's condition one level deeper.
const MAX_KEYS: usize = 500;

/// Makes each key one column, at its place on the left. Returns the join's condition.
fn merge(
    keys: &[String],
    kept: Kept,
    left: &mut [Visible],
    right: &mut Vec<Visible>,
) -> Result<Expr> {
    if keys.len() > MAX_KEYS {
        return plan_err!(
            "USING and NATURAL may have {MAX_KEYS} keys, and this join has {}",
            keys.len()
        );
    }
    let mut conditions = Vec::new();
    for key in keys {
        let merged = &mut left[only(key, left, "left")?];
        let index = only(key, right, "right")?;
        let other = if kept == Kept::OnlyRight {
            right[index].value.clone()
        } else {
            right.remove(index).value
        };
        conditions.push(binary(
            merged.value.clone(),
            BinaryOperator::Eq,
            other.clone(),
        ));
        merged.is_merged = true;
        match kept {
            Kept::Right => merged.value = other,
            Kept::Either => merged.value = coalesce(merged.value.clone(), other),
            _ => {}
        }
    }
    let all = conditions
        .into_iter()
        .reduce(|all, next| binary(all, BinaryOperator::And, next));
    Ok(all.unwrap_or(Expr::value(ast::Value::Boolean(true))))
}

/// The last key of an `ASOF JOIN` is its time.
fn order_by_last_key(condition: &mut Expr) {
    match condition {
        Expr::BinaryOp {
            op: BinaryOperator::And,
            right,
            ..
        } => order_by_last_key(right),
        Expr::BinaryOp { op, .. } => *op = BinaryOperator::GtEq,
        _ => {}
    }
}

fn only(key: &str, columns: &[Visible], side: &str) -> Result<usize> {
    let mut indexes = (0..columns.len()).filter(|&index| columns[index].name == key);
    match (indexes.next(), indexes.next()) {
        (Some(index), None) => Ok(index),
        (None, _) => plan_err!("there is no column named {key} on the {side} side of the join"),
        _ => plan_err!("the {side} side of the join has several columns named {key}"),
    }
}

fn coalesce(first: Expr, second: Expr) -> Expr {
    call("coalesce", vec![first, second])
}
