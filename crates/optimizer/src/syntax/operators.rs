//! Operators that DataFusion parses and cannot compute.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::functions::expr_fn::btrim;
use datafusion::functions::expr_fn::starts_with;
use datafusion::functions_nested::expr_fn::{array_has_any, string_to_array};
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr,
};
use datafusion::logical_expr::{Expr, ExprSchemable, GetFieldAccess, lit};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::powers::{self, CHAIN};
use crate::coercion::unify_uuids;
use crate::library::call;

#[derive(Debug)]
pub(crate) struct Operators;

impl ExprPlanner for Operators {
    fn plan_field_access(
        &self,
        access: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        // Asking for the type at every step would take quadratic time in a chain of fields.
        let is_text = !matches!(access.field_access, GetFieldAccess::NamedStructField { .. })
            && access.expr.get_type(schema).is_ok_and(|it| it.is_string());
        Ok(match access.field_access {
            GetFieldAccess::ListRange {
                start,
                stop,
                stride,
            } if *stride == lit(1_i64) && is_text => {
                PlannerResult::Planned(call("array_slice", [access.expr, *start, *stop]))
            }
            GetFieldAccess::ListIndex { key } if is_text => {
                PlannerResult::Planned(call("$character", [access.expr, *key]))
            }
            _ => PlannerResult::Original(access),
        })
    }

    fn plan_substring(&self, arguments: Vec<Expr>) -> Result<PlannerResult<Vec<Expr>>> {
        Ok(match &arguments[..] {
            [_, Expr::Literal(pattern, _)] if pattern.data_type().is_string() => {
                PlannerResult::Planned(call("substr", arguments))
            }
            _ => PlannerResult::Original(arguments),
        })
    }

    fn plan_binary_op(
        &self,
        binary: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator as Op;
        let RawBinaryExpr {
            mut op,
            left,
            mut right,
        } = binary;
        let is = |operand: &Expr, test: fn(&DataType) -> bool| {
            operand.get_type(schema).is_ok_and(|it| test(&it))
        };
        let is_length = |operand: &Expr| {
            is(operand, |it| {
                matches!(it, DataType::Interval(_) | DataType::Duration(_))
            })
        };
        // `'{a,b}'` is how PostgreSQL writes a list.
        let keys = |path: Expr| match is(&path, DataType::is_string) {
            true => string_to_array(btrim(vec![path, lit("{}")]), lit(","), lit("NULL")),
            false => path,
        };
        if matches!(op, Op::DuckIntegerDivide) {
            op = Op::Divide;
        }
        Ok(PlannerResult::Planned(match (&op, left) {
            (Op::Custom(name), Expr::ScalarFunction(chain)) if name == CHAIN => {
                powers::group(chain.args, schema)?
            }
            (Op::PGExp, left) => powers::power(left, right),
            (Op::Arrow, left) => call("json_extract", [left, right]),
            (Op::LongArrow, left) => call("json_extract_string", [left, right]),
            (Op::HashArrow, left) => call("$json_at", [left, keys(right)]),
            (Op::HashLongArrow, left) => call("$json_text_at", [left, keys(right)]),
            (Op::PGStartsWith, left) => starts_with(left, right),
            (Op::PGOverlap, left) => array_has_any(left, right),
            (Op::Multiply, left) if is_length(&right) => call("$times", [right, left]),
            (Op::Multiply, left) if is_length(&left) => call("$times", [left, right]),
            (Op::Divide, left) if is_length(&left) => call("$divided", [left, right]),
            (_, mut left) => {
                if matches!(
                    op,
                    Op::Eq | Op::NotEq | Op::Lt | Op::LtEq | Op::Gt | Op::GtEq
                ) {
                    // An error in an operand is DataFusion's to tell.
                    let _ = unify_uuids(&mut [&mut left, &mut right], schema);
                }
                return Ok(PlannerResult::Original(RawBinaryExpr { op, left, right }));
            }
        }))
    }
}
