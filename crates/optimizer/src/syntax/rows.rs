//! Comparisons of rows, such as `(a, b) < (1, 2)`. DataFusion compares them as structs, in which a
//! null equals a null.

use datafusion::common::{not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Query, TableAliasColumnDef, TableFactor, UnaryOperator, Value,
};

use super::names::{alias, balanced, binary, call, quoted};
use super::templates::{self, Copier, only, select};

/// Each value of an ordered comparison makes it one level deeper.
const MAX_VALUES: usize = 100;

/// Takes an expression whose parts have been rewritten.
pub(super) fn compare(test: &mut Expr, copier: &Copier) -> Result<()> {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
    let (compared, is_negated) = match &*test {
        Expr::BinaryOp { left, op, right }
            if let (Expr::Tuple(left), Expr::Tuple(right)) = (&**left, &**right) =>
        {
            match op {
                Eq | NotEq => (equal(left, right, copier)?, *op == NotEq),
                Lt | LtEq | Gt | GtEq => (ordered(left, op, right, copier)?, false),
                _ => return Ok(()),
            }
        }
        Expr::InList {
            expr,
            list,
            negated,
        } if let Expr::Tuple(row) = &**expr => {
            let mut each = Vec::new();
            for other in list {
                // A struct is a value like any other.
                let Expr::Tuple(other) = other else {
                    return Ok(());
                };
                each.push(equal(row, other, copier)?);
            }
            (balanced(each, &Or), *negated)
        }
        Expr::InSubquery {
            expr,
            subquery,
            negated,
        } if let Expr::Tuple(row) = &**expr => {
            let template = "CASE WHEN found THEN true WHEN NOT possible THEN false END";
            let values = vec![
                ("found", exists(row, subquery, |equal| equal, copier)?),
                (
                    "possible",
                    exists(
                        row,
                        subquery,
                        |equal| Expr::IsNotFalse(Box::new(equal)),
                        copier,
                    )?,
                ),
            ];
            (
                copier.fill(templates::expression(template)?, values)?,
                *negated,
            )
        }
        _ => return Ok(()),
    };
    let compared = Expr::Nested(Box::new(compared));
    *test = match is_negated {
        true => Expr::UnaryOp {
            op: UnaryOperator::Not,
            expr: Box::new(compared),
        },
        false => compared,
    };
    Ok(())
}

/// Takes a `WHERE`, in which null is as good as false. There a row `IN` a subquery is one join.
pub(super) fn in_condition(condition: &mut Expr, copier: &Copier) -> Result<()> {
    match condition {
        Expr::Nested(inner) => in_condition(inner, copier),
        Expr::BinaryOp {
            left,
            op: BinaryOperator::And | BinaryOperator::Or,
            right,
        } => {
            in_condition(left, copier)?;
            in_condition(right, copier)
        }
        Expr::InSubquery {
            expr,
            subquery,
            negated: false,
        } if let Expr::Tuple(row) = &**expr => {
            *condition = exists(row, subquery, |equal| equal, copier)?;
            Ok(())
        }
        // With no null in the list, structs compare as rows do, and DataFusion hashes them.
        Expr::InList {
            expr,
            list,
            negated: false,
        } if list.len() > MAX_VALUES && list.iter().all(is_known_row) => {
            if let Expr::Tuple(row) = &mut **expr {
                **expr = call("struct", std::mem::take(row));
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

fn is_known_row(row: &Expr) -> bool {
    let is_known = |it: &Expr| matches!(it, Expr::Value(it) if !matches!(it.value, Value::Null | Value::Placeholder(_)));
    matches!(row, Expr::Tuple(values) if values.iter().all(is_known))
}

fn pairs<'a>(
    left: &'a [Expr],
    right: &'a [Expr],
) -> Result<impl DoubleEndedIterator<Item = (&'a Expr, &'a Expr)>> {
    if left.len() != right.len() {
        return plan_err!("rows that are compared must have as many values");
    }
    Ok(left.iter().zip(right))
}

fn test(pair: (&Expr, &Expr), operator: BinaryOperator, copier: &Copier) -> Result<Expr> {
    let mut test = binary(copier.copy(pair.0)?, operator, copier.copy(pair.1)?);
    compare(&mut test, copier)?;
    Ok(test)
}

fn equal(left: &[Expr], right: &[Expr], copier: &Copier) -> Result<Expr> {
    let each = pairs(left, right)?.map(|pair| test(pair, BinaryOperator::Eq, copier));
    Ok(balanced(each.collect::<Result<_>>()?, &BinaryOperator::And))
}

/// The first pair that differs decides.
fn ordered(
    left: &[Expr],
    operator: &BinaryOperator,
    right: &[Expr],
    copier: &Copier,
) -> Result<Expr> {
    use BinaryOperator::{And, Eq, Gt, Lt, LtEq, Or};
    if left.len() > MAX_VALUES {
        return plan_err!("rows that are put in order may have {MAX_VALUES} values");
    }
    let strict = if matches!(operator, Lt | LtEq) {
        Lt
    } else {
        Gt
    };
    let mut pairs = pairs(left, right)?.rev();
    let Some(last) = pairs.next() else {
        return not_impl_err!("an empty row");
    };
    pairs.try_fold(test(last, operator.clone(), copier)?, |rest, pair| {
        let tied = binary(test(pair, Eq, copier)?, And, rest);
        Ok(binary(test(pair, strict.clone(), copier)?, Or, tied))
    })
}

/// Whether the subquery has a row for which `condition` holds, given whether it equals `row`.
fn exists(
    row: &[Expr],
    subquery: &Query,
    condition: fn(Expr) -> Expr,
    copier: &Copier,
) -> Result<Expr> {
    let names: Vec<_> = (0..row.len())
        .map(|index| quoted(&format!("$value{index}")))
        .collect();
    let values: Vec<_> = names.iter().cloned().map(Expr::Identifier).collect();
    let equal = equal(row, &values, copier)?;
    let mut alias = alias(quoted("$row"));
    alias.columns = names
        .into_iter()
        .map(|name| TableAliasColumnDef {
            name,
            data_type: None,
        })
        .collect();
    let rows = TableFactor::Derived {
        lateral: false,
        subquery: Box::new(copier.copy(subquery)?),
        alias: Some(alias),
        sample: None,
    };
    let subquery = select(only(rows), |select| {
        select.selection = Some(condition(equal))
    })?;
    Ok(Expr::Exists {
        subquery,
        negated: false,
    })
}
