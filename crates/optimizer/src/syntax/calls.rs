//! Writes out the calls of macros.

use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArgumentList,
    FunctionArguments, Spanned, Value,
};

use super::names::{add_filter, arguments, bare, each_expression, mistake, normal, take};
use super::templates::{self, Copier};
use crate::library::{Macro, macros};

/// Whether a call is of an aggregate, with or without `OVER`.
pub(super) fn is_aggregate(call: &Function, state: &SessionState) -> bool {
    let name = bare(&call.name).unwrap_or_default();
    state.aggregate_functions().contains_key(&name) || named(&name, state).any(|it| it.is_aggregate)
}

/// The macros of a name. A program's own function of that name comes before them.
fn named<'a>(name: &'a str, state: &SessionState) -> impl Iterator<Item = &'static Macro> + 'a {
    let is_taken = state.aggregate_functions().contains_key(name)
        || state.window_functions().contains_key(name)
        || state.scalar_functions().contains_key(name);
    macros().filter(move |it| (it.is_overload || !is_taken) && it.names().any(|it| it == name))
}

/// Takes an expression whose parts have no macros left.
pub(super) fn expand(expression: &mut Expr, copier: &Copier) -> Result<()> {
    let Expr::Function(call) = expression else {
        return Ok(());
    };
    let Some(name) = bare(&call.name) else {
        return Ok(());
    };
    if let Some(list) = each_fraction(&name, call, copier)? {
        *expression = list;
        return Ok(());
    }
    let mut candidates = named(&name, copier.state).peekable();
    let Some(first) = candidates.peek().copied() else {
        return Ok(());
    };
    if !call.within_group.is_empty() {
        order_as_arguments(&name, call);
    }
    let Some((chosen, places)) = candidates.find_map(|it| Some((it, places(it, call)?))) else {
        return match first.is_overload {
            true => Ok(()),
            false => {
                let names: Vec<_> = first.parameters().iter().map(|(name, _)| *name).collect();
                let cause = format_args!("{name} takes ({})", names.join(", "));
                Err(mistake(cause, call.name.span()))
            }
        };
    };

    let body = chosen.window_body.filter(|_| call.over.is_some());
    let mut body = templates::expression(body.unwrap_or(chosen.body))?;
    each_expression(&mut body, |part| expand(part, copier))?;
    pass_clauses(call, chosen, &mut body, copier)?;
    let mut values = Vec::new();
    for ((name, default), place) in chosen.parameters().into_iter().zip(places) {
        let given = place
            .zip(list(call))
            .and_then(|(index, list)| value(&mut list.args[index]));
        values.push(match given {
            Some(given) => (name, take(given)),
            None => (name, templates::expression(default.unwrap_or("NULL"))?),
        });
    }
    *expression = copier.fill(body, values)?;
    Ok(())
}

fn list(call: &mut Function) -> Option<&mut FunctionArgumentList> {
    match &mut call.args {
        FunctionArguments::List(list) => Some(list),
        _ => None,
    }
}

fn value(argument: &mut FunctionArg) -> Option<&mut Expr> {
    match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value))
        | FunctionArg::Named {
            arg: FunctionArgExpr::Expr(value),
            ..
        } => Some(value),
        _ => None,
    }
}

/// Which argument each of a macro's parameters gets, if the call fits it.
fn places(candidate: &Macro, call: &mut Function) -> Option<Vec<Option<usize>>> {
    let parameters = candidate.parameters();
    let mut places = vec![None; parameters.len()];
    for (index, argument) in list(call)?.args.iter_mut().enumerate() {
        value(argument)?;
        let parameter = match argument {
            FunctionArg::Named { name, .. } => {
                parameters.iter().position(|it| it.0 == normal(name))?
            }
            _ => index,
        };
        if places.get_mut(parameter)?.replace(index).is_some() {
            return None;
        }
    }
    let mut all = places.iter().zip(&parameters);
    all.all(|(place, (_, default))| place.is_some() || default.is_some())
        .then_some(places)
}

/// `mode() WITHIN GROUP (ORDER BY x DESC)` is `mode(x, true)`, and `listagg(x) WITHIN GROUP (ORDER
/// BY y)` is `listagg(x ORDER BY y)`.
fn order_as_arguments(name: &str, call: &mut Function) {
    let takes_values = ["mode", "percentile_disc", "quantile_disc"].contains(&name);
    let FunctionArguments::List(list) = &mut call.args else {
        return;
    };
    match &mut call.within_group[..] {
        [key] if takes_values => {
            let is_descending = Expr::value(Value::Boolean(key.options.asc == Some(false)));
            list.args
                .insert(0, FunctionArg::Unnamed(take(&mut key.expr).into()));
            list.args.push(FunctionArg::Unnamed(is_descending.into()));
            call.within_group.clear();
        }
        _ if ["listagg", "string_agg"].contains(&name) && list.clauses.is_empty() => {
            let order = std::mem::take(&mut call.within_group);
            list.clauses.push(FunctionArgumentClause::OrderBy(order));
        }
        _ => {}
    }
}

/// A quantile of a list of fractions is the list of their quantiles.
fn each_fraction(name: &str, call: &mut Function, copier: &Copier) -> Result<Option<Expr>> {
    if !name.contains("quantile") && !name.starts_with("percentile_") {
        return Ok(None);
    }
    let Some(last @ Expr::Array(_)) = arguments(call).pop() else {
        return Ok(None);
    };
    let Expr::Array(mut fractions) = take(last) else {
        return Ok(None);
    };
    for fraction in &mut fractions.elem {
        let mut one = copier.copy(call)?;
        if let Some(last) = arguments(&mut one).pop() {
            *last = take(fraction);
        }
        *fraction = Expr::Function(one);
        expand(fraction, copier)?;
    }
    Ok(Some(Expr::Array(fractions)))
}

/// Gives each aggregate in a macro's body the call's `DISTINCT`, `ORDER BY`, `FILTER` and `OVER`.
fn pass_clauses(
    call: &mut Function,
    chosen: &Macro,
    body: &mut Expr,
    copier: &Copier,
) -> Result<()> {
    let place = call.name.span();
    let refuse = |clause| {
        Err(mistake(
            format_args!("this function takes no {clause}"),
            place,
        ))
    };
    let (distinct, clauses) = match list(call) {
        Some(list) => (list.duplicate_treatment, std::mem::take(&mut list.clauses)),
        None => (None, Vec::new()),
    };
    if !call.within_group.is_empty() || call.parameters != FunctionArguments::None {
        return refuse("WITHIN GROUP, or second list of arguments");
    }
    let picks_rows = distinct.is_some() || call.filter.is_some() || call.null_treatment.is_some();
    if !chosen.is_aggregate && (picks_rows || !clauses.is_empty() || call.over.is_some()) {
        return refuse("DISTINCT, ORDER BY, FILTER, NULLS or OVER");
    }
    each_expression(body, |part| {
        let Expr::Function(inner) = part else {
            return Ok(());
        };
        if !is_aggregate(inner, copier.state) {
            return Ok(());
        }
        inner.null_treatment = call.null_treatment;
        inner.over = copier.copy(&call.over)?;
        if let Some(condition) = copier.copy(&call.filter)? {
            add_filter(inner, Expr::Nested(condition));
        }
        let is_plain = matches!(arguments(inner)[..], [Expr::Identifier(_), ..]);
        let Some(list) = list(inner) else {
            return Ok(());
        };
        match list.clauses[..] {
            [] if is_plain || distinct.is_none() => list.clauses = copier.copy(&clauses)?,
            _ if clauses.is_empty() && distinct.is_none() => {}
            _ => return refuse("DISTINCT or ORDER BY"),
        }
        list.duplicate_treatment = distinct;
        Ok(())
    })
}
