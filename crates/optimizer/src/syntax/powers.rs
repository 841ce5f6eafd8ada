//! `^` is XOR among integers, where it binds less tightly than `+`. Among other numbers it is a
//! power, which binds more tightly than `*`. So how `a + b ^ 2` is grouped must wait for the types.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::functions::expr_fn::power as power_of;
use datafusion::logical_expr::{self as logical, ExprSchemable, Operator, binary_expr};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, FunctionArguments, Value};

use super::names::{binary, call, take, text};
use crate::logical::cast;

/// Its left operand is a struct of a chain's operands, with each operator as text between them.
pub(super) const CHAIN: &str = "$chain";

/// Takes an expression before its parts. The last `^` of a chain is at its top.
pub(super) fn defer(expression: &mut Expr) {
    if let Expr::BinaryOp {
        op: BinaryOperator::BitwiseXor,
        ..
    } = expression
    {
        let mut parts = Vec::new();
        flatten(take(expression), &mut parts);
        let chain = BinaryOperator::Custom(CHAIN.into());
        *expression = binary(call("struct", parts), chain, Expr::value(Value::Null));
    }
}

/// How much deeper an expression makes a plan's, at most.
pub(super) fn levels(expression: &Expr) -> usize {
    match expression {
        Expr::BinaryOp {
            left,
            op: BinaryOperator::Custom(_),
            ..
        } if let Expr::Function(chain) = &**left
            && let FunctionArguments::List(parts) = &chain.args =>
        {
            parts.args.len()
        }
        _ => 1,
    }
}

fn flatten(expression: Expr, parts: &mut Vec<Expr>) {
    use BinaryOperator::{BitwiseXor, Divide, Minus, Modulo, Multiply, Plus};
    match expression {
        Expr::BinaryOp {
            left,
            op: op @ (BitwiseXor | Plus | Minus | Multiply | Divide | Modulo),
            right,
        } => {
            flatten(*left, parts);
            parts.push(text(op.to_string()));
            flatten(*right, parts);
        }
        operand => parts.push(operand),
    }
}

pub(super) fn power(base: logical::Expr, exponent: logical::Expr) -> logical::Expr {
    power_of(
        cast(base, DataType::Float64),
        cast(exponent, DataType::Float64),
    )
}

/// Types are not unified yet, so DataFusion would take a `CASE` for its first result, and a short
/// decimal beside an integer for an integer.
fn has_fraction(part: &logical::Expr, schema: &DFSchema) -> bool {
    use logical::Expr::{BinaryExpr, Case, Negative, ScalarFunction};
    const KEEPING: [&str; 6] = ["abs", "coalesce", "greatest", "least", "nullif", "nvl"];
    let test = |operand: &logical::Expr| has_fraction(operand, schema);
    match part {
        BinaryExpr(it) if it.op.is_numerical_operators() => test(&it.left) || test(&it.right),
        Negative(operand) => test(operand),
        Case(it) => {
            let results = it.when_then_expr.iter().map(|(_, result)| result);
            results.chain(&it.else_expr).any(|result| test(result))
        }
        ScalarFunction(call) if KEEPING.contains(&call.name()) => call.args.iter().any(test),
        _ => is_fraction(part, schema),
    }
}

fn is_fraction(part: &logical::Expr, schema: &DFSchema) -> bool {
    part.get_type(schema)
        .is_ok_and(|it| it.is_floating() || it.is_decimal())
}

/// Takes the parts of a chain.
pub(super) fn group(parts: Vec<logical::Expr>, schema: &DFSchema) -> Result<logical::Expr> {
    use Operator::{BitwiseXor, Divide, Minus, Modulo, Multiply, Plus};
    // Integers alone can make a decimal, as an unsigned one and a signed one do.
    let is_power = parts
        .iter()
        .any(|part| has_fraction(part, schema) || is_fraction(part, schema));
    let strength = |operator| match operator {
        BitwiseXor if is_power => 3,
        BitwiseXor => 0,
        Plus | Minus => 1,
        _ => 2,
    };
    let apply = |(left, operator), right| match operator {
        BitwiseXor if is_power => power(left, right),
        _ => binary_expr(left, operator, right),
    };

    let broken = || internal_datafusion_err!("a chain of operators is not whole");
    let mut parts = parts.into_iter();
    let mut waiting = Vec::new();
    let mut last = parts.next().ok_or_else(broken)?;
    while let Some(sign) = parts.next() {
        let operator = match sign.as_literal().and_then(|it| it.try_as_str()?) {
            Some("+") => Plus,
            Some("-") => Minus,
            Some("*") => Multiply,
            Some("/") => Divide,
            Some("%") => Modulo,
            _ => BitwiseXor,
        };
        while let Some(left) = waiting.pop_if(|(_, it)| strength(*it) >= strength(operator)) {
            last = apply(left, last);
        }
        waiting.push((last, operator));
        last = parts.next().ok_or_else(broken)?;
    }
    Ok(waiting
        .into_iter()
        .rfold(last, |right, left| apply(left, right)))
}
