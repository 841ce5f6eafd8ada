//! Series and lists as tables, where DataFusion takes only literals, and no `WITH ORDINALITY`.

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    DataType, Expr, FunctionArg, FunctionArgExpr, SelectItem, TableFactor, TimezoneInfo, Value,
};

use super::names::{bare, call, cast, has_part, quoted, take};
use super::templates::{self, Copier, select};

/// Puts a lateral subquery in the place of such a table.
pub(super) fn write_out(factor: &mut TableFactor, copier: &Copier) -> Result<()> {
    let (list, name, is_numbered, alias) = match factor {
        TableFactor::Table {
            name,
            args: Some(call),
            with_ordinality,
            alias,
            ..
        } if call.settings.is_none() => {
            match computed(bare(name), &mut call.args, *with_ordinality) {
                Some(list) => (list, bare(name), *with_ordinality, alias),
                None => return Ok(()),
            }
        }
        TableFactor::Function {
            name,
            args,
            with_ordinality,
            alias,
            ..
        } => match computed(bare(name), args, *with_ordinality) {
            Some(list) => (list, bare(name), *with_ordinality, alias),
            None => return Ok(()),
        },
        TableFactor::UNNEST {
            array_exprs,
            with_ordinality: true,
            with_offset: false,
            alias,
            ..
        } if array_exprs.len() == 1 => (
            take(&mut array_exprs[0]),
            Some("unnest".to_owned()),
            true,
            alias,
        ),
        _ => return Ok(()),
    };
    let name = alias
        .as_ref()
        .map_or_else(|| quoted(&name.unwrap_or_default()), |it| it.name.clone());
    let mut items = Vec::new();
    if is_numbered {
        let numbers = templates::expression("unnest(generate_series(1, len(list)))")?;
        let expr = copier.fill(numbers, vec![("list", copier.copy(&list)?)])?;
        items.push(SelectItem::ExprWithAlias {
            expr,
            alias: quoted("ordinality"),
        });
    }
    items.insert(
        0,
        SelectItem::ExprWithAlias {
            expr: call("unnest", vec![list]),
            alias: name,
        },
    );
    *factor = TableFactor::Derived {
        lateral: true,
        subquery: select(Vec::new(), |select| select.projection = items)?,
        alias: alias.take(),
        sample: None,
    };
    Ok(())
}

/// The series as a list, if it cannot stay a table. Text in its bounds is a time in either case.
fn computed(
    function: Option<String>,
    arguments: &mut [FunctionArg],
    is_numbered: bool,
) -> Option<Expr> {
    let function = function.filter(|it| it == "generate_series" || it == "range")?;
    let mut values = Vec::new();
    for (index, argument) in arguments.iter_mut().enumerate() {
        let FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) = argument else {
            return None;
        };
        if matches!(value, Expr::Value(it) if matches!(it.value, Value::SingleQuotedString(_))) {
            let kind = match index {
                2 => DataType::Interval {
                    fields: None,
                    precision: None,
                },
                _ => DataType::Timestamp(None, TimezoneInfo::None),
            };
            *value = cast(take(value), kind);
        }
        values.push(value.clone());
    }
    let needs_rows = |it: &Expr| {
        matches!(
            it,
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::Subquery(_)
        )
    };
    (is_numbered || has_part(&values, needs_rows)).then(|| call(&function, values))
}
