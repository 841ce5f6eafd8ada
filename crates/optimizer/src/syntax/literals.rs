//! Literals whose value the type that DataFusion gives them cannot hold.

use datafusion::sql::sqlparser::ast::{CastKind, DataType, Expr, Value};

use crate::types::is_beyond_nanoseconds;

const MICROSECONDS: Option<u64> = Some(6);

pub(super) fn retype(expression: &mut Expr) {
    match expression {
        // A number with an exponent is a float.
        Expr::Value(literal) => {
            if let Value::Number(digits, _) = &literal.value
                && digits.contains(['e', 'E'])
            {
                *expression = Expr::Cast {
                    kind: CastKind::Cast,
                    expr: Box::new(Expr::value(Value::SingleQuotedString(
                        digits.replace('_', ""),
                    ))),
                    data_type: DataType::DoublePrecision,
                    array: false,
                    format: None,
                };
            }
        }
        Expr::TypedString(typed) => fit_year(&mut typed.data_type, &typed.value.value),
        Expr::Cast {
            expr, data_type, ..
        } => {
            if let Expr::Value(literal) = &**expr {
                fit_year(data_type, &literal.value);
            }
        }
        _ => {}
    }
}

fn fit_year(kind: &mut DataType, literal: &Value) {
    if let (DataType::Timestamp(precision @ None, _), Value::SingleQuotedString(text)) =
        (kind, literal)
        && is_beyond_nanoseconds(text)
    {
        *precision = MICROSECONDS;
    }
}
