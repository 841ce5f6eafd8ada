//! In an expression of `ORDER BY`, a name is a column before it is an alias. DataFusion takes the
//! alias, and fails on the column even with its table's name. So such keys go in the select list.
//!
//! ```text
//! SELECT -x AS x FROM t ORDER BY x + 1
//!   =>   SELECT * EXCLUDE ("$key0") FROM (SELECT -x AS x, x + 1 AS "$key0" FROM t) ORDER BY "$key0"
//! ```

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, Ident, OrderBy, OrderByKind, Query, SelectItem, SetExpr, Statement,
    TableFactor, VisitMut, VisitorMut, WildcardAdditionalOptions,
};

use super::calls::is_aggregate;
use super::names::{finish, flow, has_part, quoted};
use super::templates::{only, select};

struct Moving<'a> {
    state: &'a SessionState,
    has_moved: bool,
}

/// Returns whether it has changed the statement. That then fails to plan if a name was only an alias.
pub(super) fn move_to_outputs(statement: &mut Statement, state: &SessionState) -> Result<bool> {
    let mut moving = Moving {
        state,
        has_moved: false,
    };
    finish(statement.visit(&mut moving)).map(|()| moving.has_moved)
}

impl VisitorMut for Moving<'_> {
    type Break = DataFusionError;

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<DataFusionError> {
        flow(self.in_query(query))
    }
}

impl Moving<'_> {
    fn in_query(&mut self, query: &mut Query) -> Result<()> {
        let (
            SetExpr::Select(rows),
            Some(OrderBy {
                kind: OrderByKind::Expressions(keys),
                ..
            }),
        ) = (&mut *query.body, &mut query.order_by)
        else {
            return Ok(());
        };
        // Each alias, and whether it is of an aggregate, whose column has no value for a group.
        let mut aliases = HashMap::new();
        for item in &rows.projection {
            if let SelectItem::ExprWithAlias { expr, alias } = item {
                let is_total = |it: &Expr| matches!(it, Expr::Function(call) if call.over.is_none() && is_aggregate(call, self.state));
                aliases.insert(alias.value.to_lowercase(), has_part(expr, is_total));
            }
        }
        let alias = |name: Option<&Ident>| aliases.get(&name?.value.to_lowercase());
        let is_output = |key: &Expr| match key {
            Expr::Identifier(name) => alias(Some(name)).is_some(),
            Expr::Nested(inner) => {
                matches!(&**inner, Expr::Identifier(name) if alias(Some(name)).is_some())
            }
            other => matches!(other, Expr::Value(_)),
        };
        let is_hidden = |part: &Expr| match part {
            Expr::Identifier(name) => alias(Some(name)) == Some(&false),
            Expr::CompoundIdentifier(path) => alias(path.last()) == Some(&false),
            _ => false,
        };
        if rows.distinct.is_some()
            || !keys
                .iter()
                .any(|key| !is_output(&key.expr) && has_part(&key.expr, is_hidden))
        {
            return Ok(());
        }

        let mut added = Vec::new();
        for key in keys.iter_mut().filter(|key| !is_output(&key.expr)) {
            let alias = quoted(&format!("$key{}", added.len()));
            let expr = std::mem::replace(&mut key.expr, Expr::Identifier(alias.clone()));
            added.push(vec![alias.clone()].into());
            rows.projection
                .push(SelectItem::ExprWithAlias { expr, alias });
        }
        let mut subquery = select(Vec::new(), |_| ())?;
        std::mem::swap(&mut subquery.body, &mut query.body);
        let rows = TableFactor::Derived {
            lateral: false,
            subquery,
            alias: None,
            sample: None,
        };
        let others = WildcardAdditionalOptions {
            opt_exclude: Some(ExcludeSelectItem::Multiple(added)),
            ..Default::default()
        };
        query.body = select(only(rows), |it| {
            it.projection = vec![SelectItem::Wildcard(others)]
        })?
        .body;
        self.has_moved = true;
        Ok(())
    }
}
