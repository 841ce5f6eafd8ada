//! Writes named windows out. DataFusion ignores the name in `OVER (w ORDER BY x)`, and outside the
//! select list takes `sum(x) OVER w` for a plain aggregate.

use std::ops::ControlFlow;

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, Ident, NamedWindowDefinition, NamedWindowExpr, Query, Select, SetExpr,
    VisitMut, WindowSpec, WindowType, visit_expressions_mut,
};

use super::names::{flow, normal};

/// The most windows that one `SELECT` may name.
const MAX_WINDOWS: usize = 64;
/// The most text that the windows of one clause may have, written out.
const MAX_BYTES: usize = 64 << 10;

/// Takes a `SELECT` whose subqueries have no named windows left.
pub(super) fn in_select(select: &mut Select) -> Result<()> {
    if select.named_window.len() > MAX_WINDOWS {
        return plan_err!("a SELECT may name {MAX_WINDOWS} windows");
    }
    let mut bytes = 0;
    for index in 0..select.named_window.len() {
        let (earlier, later) = select.named_window.split_at_mut(index);
        let definition = &mut later[0].1;
        *definition = NamedWindowExpr::WindowSpec(match definition {
            NamedWindowExpr::NamedWindow(name) => find(name, earlier)?,
            NamedWindowExpr::WindowSpec(window) => written_out(window, earlier)?,
        });
        count(&select.named_window[index], &mut bytes)?;
    }
    write_out(&mut select.projection, &select.named_window)?;
    write_out(&mut select.qualify, &select.named_window)?;
    if has_grouping_sets(&select.group_by) {
        allow_for_ties(&mut select.projection);
        allow_for_ties(&mut select.qualify);
    }
    Ok(())
}

fn has_grouping_sets(clause: &GroupByExpr) -> bool {
    let is_set = |key| {
        matches!(
            key,
            &Expr::Rollup(_) | &Expr::Cube(_) | &Expr::GroupingSets(_)
        )
    };
    matches!(clause, GroupByExpr::Expressions(keys, _) if keys.iter().any(is_set))
}

/// Writes the default frame out. DataFusion takes `ROWS` for it if the window is ordered by a
/// unique key of the `FROM` clause, though grouping sets repeat that key.
fn allow_for_ties(clause: &mut impl VisitMut) {
    let _ = visit_expressions_mut(clause, |expression| {
        if let Expr::Function(call) = expression
            && let Some(WindowType::WindowSpec(window)) = &mut call.over
            && !window.order_by.is_empty()
        {
            window.window_frame.get_or_insert_default();
        }
        ControlFlow::<()>::Continue(())
    });
}

pub(super) fn in_order_by(query: &mut Query) -> Result<()> {
    match &*query.body {
        SetExpr::Select(select) => write_out(&mut query.order_by, &select.named_window),
        _ => Ok(()),
    }
}

fn write_out(clause: &mut impl VisitMut, windows: &[NamedWindowDefinition]) -> Result<()> {
    if windows.is_empty() {
        return Ok(());
    }
    let mut bytes = 0;
    let mut in_call = |expression: &mut Expr| {
        if let Expr::Function(call) = expression
            && let Some(over) = &mut call.over
        {
            *over = WindowType::WindowSpec(match over {
                WindowType::NamedWindow(name) => find(name, windows)?,
                WindowType::WindowSpec(window) => written_out(window, windows)?,
            });
            count(over, &mut bytes)?;
        }
        Ok(())
    };
    visit_expressions_mut(clause, |expression| flow(in_call(expression)))
        .break_value()
        .map_or(Ok(()), Err)
}

fn count(window: &impl ToString, bytes: &mut usize) -> Result<()> {
    *bytes += window.to_string().len();
    if *bytes > MAX_BYTES {
        return plan_err!("written out, the named windows have over {MAX_BYTES} bytes");
    }
    Ok(())
}

fn find(name: &Ident, windows: &[NamedWindowDefinition]) -> Result<WindowSpec> {
    match windows
        .iter()
        .find(|window| normal(&window.0) == normal(name))
    {
        Some(NamedWindowDefinition(_, NamedWindowExpr::WindowSpec(window))) => Ok(window.clone()),
        _ => plan_err!("The window {name} is not defined"),
    }
}

fn written_out(window: &WindowSpec, windows: &[NamedWindowDefinition]) -> Result<WindowSpec> {
    let Some(name) = &window.window_name else {
        return Ok(window.clone());
    };
    let base = find(name, windows)?;
    let overrides = !window.partition_by.is_empty()
        || !window.order_by.is_empty() && !base.order_by.is_empty()
        || window.window_frame.is_some() && base.window_frame.is_some();
    if overrides {
        return plan_err!(
            "a window that builds on {name} cannot change its partitions, its order or its frame"
        );
    }
    Ok(WindowSpec {
        window_name: None,
        partition_by: base.partition_by,
        order_by: [base.order_by, window.order_by.clone()].concat(),
        window_frame: window.window_frame.clone().or(base.window_frame),
    })
}
