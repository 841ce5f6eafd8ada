//! Expressions and types that DataFusion lacks, in terms of those that it has.

use datafusion::common::not_impl_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, ArrayElemTypeDef, BinaryOperator, CastKind, DataType, ExactNumberInfo, Expr,
    Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident,
    Subscript, TimezoneInfo, UnaryOperator, Value,
};

use super::names::{bare, binary, call, cast, normal, number, quoted, take, text};
use super::templates::Copier;

/// Takes apart `a.b.f(c)[1].d`, so that no field or function in it passes for a column.
pub(super) fn unchain(expression: &mut Expr) -> Result<()> {
    match expression {
        Expr::Function(function) if function.name.0.len() > 1 => {
            let last = function.name.0.split_off(function.name.0.len() - 1);
            let path = std::mem::replace(&mut function.name.0, last);
            let path = path
                .iter()
                .filter_map(|it| it.as_ident().cloned())
                .collect();
            if let FunctionArguments::List(list) = &mut function.args {
                list.args
                    .insert(0, FunctionArg::Unnamed(column(path).into()));
            }
        }
        Expr::CompoundFieldAccess { root, access_chain } => {
            let steps = std::mem::take(access_chain);
            *expression = steps.into_iter().try_fold(take(root), step)?;
        }
        _ => {}
    }
    Ok(())
}

fn column(mut path: Vec<Ident>) -> Expr {
    match path.len() {
        1 => Expr::Identifier(path.remove(0)),
        _ => Expr::CompoundIdentifier(path),
    }
}

fn step(value: Expr, access: AccessExpr) -> Result<Expr> {
    let subscript = match (value, access) {
        (Expr::Identifier(first), AccessExpr::Dot(Expr::Identifier(next))) => {
            return Ok(column(vec![first, next]));
        }
        (Expr::CompoundIdentifier(path), AccessExpr::Dot(Expr::Identifier(next))) => {
            return Ok(column([path, vec![next]].concat()));
        }
        (value, AccessExpr::Dot(Expr::Function(mut function))) => {
            if let FunctionArguments::List(list) = &mut function.args {
                list.args.insert(0, FunctionArg::Unnamed(value.into()));
                return Ok(Expr::Function(function));
            }
            return not_impl_err!(".{function}");
        }

        (value, AccessExpr::Dot(Expr::Identifier(field))) => (
            value,
            AccessExpr::Subscript(Subscript::Index {
                index: text(field.value),
            }),
        ),
        (
            value,
            AccessExpr::Subscript(Subscript::Slice {
                lower_bound,
                upper_bound,
                stride,
            }),
        ) => {
            let lower_bound = lower_bound.or(Some(number(1)));
            let upper_bound = upper_bound.or(Some(number(-1)));
            (
                value,
                AccessExpr::Subscript(Subscript::Slice {
                    lower_bound,
                    upper_bound,
                    stride,
                }),
            )
        }
        other => other,
    };
    Ok(Expr::CompoundFieldAccess {
        root: Box::new(subscript.0),
        access_chain: vec![subscript.1],
    })
}

/// Takes an expression whose parts have been written out. What it gives may be a macro's call.
pub(super) fn write_out(expression: &mut Expr, copier: &Copier) -> Result<()> {
    match expression {
        Expr::TypedString(typed) => {
            let mut as_cast = cast(Expr::Value(typed.value.clone()), typed.data_type.clone());
            write_out(&mut as_cast, copier)?;
            *expression = as_cast;
        }
        Expr::Cast {
            kind,
            expr,
            data_type,
            array: false,
            format: None,
        } => {
            let may_fail = matches!(kind, CastKind::Cast | CastKind::DoubleColon);
            let function = match (&data_type, may_fail) {
                (DataType::JSON | DataType::JSONB, true) => "$json",
                (DataType::JSON | DataType::JSONB, false) => "$try_json",
                (DataType::Uuid, true) => "$uuid",
                (DataType::Uuid, false) => "$try_uuid",
                _ => {
                    rename_type(data_type);
                    return Ok(());
                }
            };
            *expression = call(function, vec![take(expr)]);
        }
        Expr::Interval(interval)
            if !is_literal(&interval.value) && interval.last_field.is_none() =>
        {
            let Some(unit) = &interval.leading_field else {
                return not_impl_err!("INTERVAL of an expression, with no unit");
            };
            let unit = unit.to_string().to_lowercase();
            let count = match unit.trim_end_matches('s') {
                "second" | "millisecond" => take(&mut interval.value),
                _ => cast(take(&mut interval.value), DataType::BigInt(None)),
            };
            *expression = call(&format!("to_{}s", unit.trim_end_matches('s')), vec![count]);
        }
        // In a window's frame, DataFusion takes only text.
        Expr::Interval(interval) => {
            if let Expr::Value(count) = &*interval.value
                && let Value::Number(digits, _) = &count.value
            {
                *interval.value = text(digits);
            }
        }
        Expr::Function(function)
            if let Some(name) = bare(&function.name)
                && !copier.state.scalar_functions().contains_key(&name) =>
        {
            rename_call(&name, function)
        }
        Expr::AtTimeZone {
            timestamp,
            time_zone,
        } if !is_literal(time_zone) => {
            *expression = call("timezone", vec![take(time_zone), take(timestamp)]);
        }
        Expr::Like { any: true, .. } | Expr::ILike { any: true, .. } => {
            like_any(expression, copier)?
        }
        Expr::UnaryOp {
            op: UnaryOperator::BitwiseNot,
            expr,
        } => {
            *expression = binary(take(expr), BinaryOperator::Xor, number(-1));
        }
        _ => {}
    }
    Ok(())
}

/// The calls that no macro can stand for, since their arguments vary.
fn rename_call(name: &str, function: &mut Function) {
    let FunctionArguments::List(FunctionArgumentList { args, .. }) = &mut function.args else {
        return;
    };
    let new = match (name, &args[..]) {
        ("count", []) => return args.push(FunctionArg::Unnamed(FunctionArgExpr::Wildcard)),
        ("grouping_id", _) => "grouping".to_owned(),
        ("list_value" | "list_pack", _) => "make_array".to_owned(),
        (
            "list_aggregate" | "list_aggr",
            [
                _,
                FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(of))),
            ],
        ) => {
            let new = format!("list_{}", of.clone().into_string().unwrap_or_default());
            args.pop();
            new
        }
        ("struct_pack", _) => {
            let key_and_value = |argument| match argument {
                FunctionArg::Named { name, arg, .. } => vec![text(name.value).into(), arg],
                FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Identifier(name))) => {
                    vec![text(normal(&name)).into(), Expr::Identifier(name).into()]
                }
                FunctionArg::Unnamed(arg) | FunctionArg::ExprNamed { arg, .. } => vec![arg],
            };
            *args = args
                .drain(..)
                .flat_map(key_and_value)
                .map(FunctionArg::Unnamed)
                .collect();
            "named_struct".to_owned()
        }
        _ => return,
    };
    function.name = vec![quoted(&new)].into();
}

fn is_literal(value: &Expr) -> bool {
    match value {
        Expr::UnaryOp { expr, .. } => is_literal(expr),
        other => matches!(other, Expr::Value(it) if !it.to_string().starts_with('$')),
    }
}

/// `x LIKE ANY (ARRAY['a%', 'b%'])`.
fn like_any(test: &mut Expr, copier: &Copier) -> Result<()> {
    let (Expr::Like { any, pattern, .. } | Expr::ILike { any, pattern, .. }) = test else {
        return Ok(());
    };
    *any = false;
    let patterns = match &**pattern {
        Expr::Nested(list) if let Expr::Array(list) = &**list => list.elem.clone(),
        Expr::Tuple(patterns) => patterns.clone(),
        _ => return not_impl_err!("LIKE ANY of anything but a list that is written out"),
    };
    take(pattern);
    let mut each = Vec::new();
    for new in patterns {
        let mut one = copier.copy(test)?;
        if let Expr::Like { pattern, .. } | Expr::ILike { pattern, .. } = &mut one {
            **pattern = new;
        }
        each.push(one);
    }
    *test = super::names::balanced(each, &BinaryOperator::Or);
    Ok(())
}

fn rename_type(kind: &mut DataType) {
    use DataType as Type;
    let timestamp = |places| Type::Timestamp(places, TimezoneInfo::None);
    *kind = match kind {
        Type::Array(ArrayElemTypeDef::SquareBracket(item, _)) => return rename_type(item),
        Type::Character(_)
        | Type::CharacterVarying(_)
        | Type::CharVarying(_)
        | Type::Nvarchar(_) => Type::Text,
        Type::Blob(_) | Type::Binary(_) | Type::Varbinary(_) => Type::Bytea,
        Type::Datetime(places) => timestamp(*places),
        Type::Dec(digits) => Type::Decimal(*digits),
        Type::HugeInt | Type::Int128 => Type::Decimal(ExactNumberInfo::Precision(38)),
        Type::Int16 => Type::SmallInt(None),
        Type::Int32 => Type::Int(None),
        Type::Int64 => Type::BigInt(None),
        Type::Float64 => Type::DoublePrecision,
        Type::UTinyInt => Type::TinyIntUnsigned(None),
        Type::USmallInt => Type::SmallIntUnsigned(None),
        Type::UBigInt => Type::BigIntUnsigned(None),
        Type::Custom(name, _) => match bare(name).as_deref() {
            Some("uinteger") => Type::IntUnsigned(None),
            Some("timestamp_s") => timestamp(Some(0)),
            Some("timestamp_ms") => timestamp(Some(3)),
            Some("timestamp_ns") => timestamp(Some(9)),
            _ => return,
        },
        _ => return,
    };
}
