//! The type that values share where they meet, as far as DataFusion's choice would change a value.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::{Case, Expr, ExprSchemable, Operator, lit};

use super::{times, uuids};
use crate::logical::{cast, replace};

/// Casts operands, and leaves what else they need to DataFusion.
pub(super) struct Operands<'a> {
    pub(super) schema: &'a DFSchema,
    /// The session's time zone.
    pub(super) zone: Option<&'a str>,
}

/// The operands that an expression compares with each other, if any.
pub(super) fn compared(part: &mut Expr) -> Vec<&mut Expr> {
    match part {
        Expr::BinaryExpr(test) if is_comparison(test.op) => vec![&mut test.left, &mut test.right],
        Expr::Between(test) => vec![&mut test.expr, &mut test.low, &mut test.high],
        Expr::InList(test) => [&mut *test.expr]
            .into_iter()
            .chain(&mut test.list)
            .collect(),
        Expr::Case(Case {
            expr: Some(operand),
            when_then_expr,
            ..
        }) => {
            let tests = when_then_expr.iter_mut().map(|(test, _)| &mut **test);
            [&mut **operand].into_iter().chain(tests).collect()
        }
        _ => Vec::new(),
    }
}

fn is_comparison(operator: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    matches!(
        operator,
        Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom
    )
}

/// The type of a list's items, or any other type itself.
pub(super) fn leaf(kind: &DataType) -> &DataType {
    match kind {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            leaf(item.data_type())
        }
        DataType::Dictionary(_, values) => leaf(values),
        other => other,
    }
}

fn with_leaf(kind: &DataType, leaf: &DataType) -> DataType {
    match kind {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            DataType::List(Arc::new(
                item.as_ref()
                    .clone()
                    .with_data_type(with_leaf(item.data_type(), leaf)),
            ))
        }
        _ => leaf.clone(),
    }
}

impl Operands<'_> {
    /// For values that are compared.
    pub(super) fn compare(&self, mut operands: Vec<&mut Expr>) -> Result<()> {
        for operand in &mut operands {
            times::spare_nanoseconds(operand, self.schema)?;
        }
        self.unify(operands)
    }

    /// For values that become one column.
    pub(super) fn unify(&self, mut operands: Vec<&mut Expr>) -> Result<()> {
        self.unify_numbers(&mut operands)?;
        uuids::unify(&mut operands, self.schema)?;
        times::unify(&mut operands, self.schema, self.zone)
    }

    pub(super) fn unify_numbers(&self, operands: &mut [&mut Expr]) -> Result<()> {
        operands
            .iter_mut()
            .try_for_each(|operand| self.widen_decimal(operand))?;
        self.prefer_floats(operands)
    }

    /// Beside a float, every number is a float. DataFusion would make the float a decimal.
    pub(super) fn prefer_floats(&self, operands: &mut [&mut Expr]) -> Result<()> {
        let types = operands
            .iter()
            .map(|operand| operand.get_type(self.schema))
            .collect::<Result<Vec<_>>>()?;
        let floats = types.iter().map(leaf).filter(|kind| kind.is_floating());
        let Some(float) = floats.max_by_key(|kind| kind.primitive_width()) else {
            return Ok(());
        };
        let has_decimal = types.iter().any(|kind| leaf(kind).is_decimal());
        for (operand, kind) in operands.iter_mut().zip(&types) {
            // An integer beside a list may be an index.
            let is_integer = kind.is_integer() && types.iter().all(|kind| !kind.is_nested());
            if leaf(kind).is_decimal() || is_integer && (has_decimal || *kind == DataType::UInt64) {
                replace(operand, |number| to_float(number, with_leaf(kind, float)));
            }
        }
        Ok(())
    }

    pub(super) fn mixes_floats_and_decimals(&self, operands: &[Expr]) -> Result<bool> {
        let types = operands
            .iter()
            .map(|operand| operand.get_type(self.schema))
            .collect::<Result<Vec<_>>>()?;
        let has = |test: fn(&DataType) -> bool| types.iter().map(leaf).any(test);
        Ok(has(DataType::is_floating) && has(DataType::is_decimal))
    }

    /// For the arguments of an aggregate. A sum of short decimals would be as short.
    pub(super) fn widen_decimals_of(&self, function: &str, arguments: &mut [Expr]) -> Result<()> {
        match (function, arguments) {
            ("sum" | "avg" | "median", [argument]) => self.widen_decimal(argument),
            _ => Ok(()),
        }
    }

    /// Beside a `BIGINT`, DataFusion would cut a decimal of 32 or 64 bits to an integer.
    fn widen_decimal(&self, operand: &mut Expr) -> Result<()> {
        if let DataType::Decimal32(precision, scale) | DataType::Decimal64(precision, scale) =
            operand.get_type(self.schema)?
        {
            replace(operand, |operand| {
                cast(operand, DataType::Decimal128(precision, scale))
            });
        }
        Ok(())
    }
}

/// A literal goes by its digits, since Arrow's cast rounds twice.
pub(super) fn to_float(number: Expr, float: DataType) -> Expr {
    match &number {
        Expr::Literal(
            decimal @ (ScalarValue::Decimal128(Some(_), ..) | ScalarValue::Decimal256(Some(_), ..)),
            _,
        ) => {
            let parsed = decimal
                .cast_to(&DataType::Utf8)
                .and_then(|digits| digits.cast_to(&float));
            parsed.map_or_else(|_| cast(number, float), lit)
        }
        _ => cast(number, float),
    }
}
