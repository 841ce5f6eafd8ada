//! Writes `USING` and `NATURAL` out as `ON`.
//!
//! ```text
//! SELECT k FROM a FULL JOIN b USING (k)   =>   SELECT coalesce(a.k, b.k) AS k FROM a FULL JOIN b ON a.k = b.k
//! ```
//!
//! DataFusion has no merged column. It takes the key of one side, which an outer join may have
//! made null, and finds the name ambiguous in `WHERE`.

mod from;
mod references;

use std::ops::ControlFlow;

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    Cte, Expr, OrderBy, Query, Select, SetExpr, Statement, VisitMut, VisitorMut, With,
};

pub(super) use self::from::constraint;
use self::from::{Tables, has_using};
use super::names::flow;

struct Joins<'a> {
    state: &'a SessionState,
    /// The `WITH` clause of each open query, as far as it has been visited.
    withs: Vec<Option<With>>,
    /// The expressions that are open: inside one, a query has an outer query.
    expressions: usize,
}

pub(super) fn resolve(statement: &mut Statement, state: &SessionState) -> Result<()> {
    statement
        .visit(&mut Joins {
            state,
            withs: Vec::new(),
            expressions: 0,
        })
        .break_value()
        .map_or(Ok(()), Err)
}

impl VisitorMut for Joins<'_> {
    type Break = DataFusionError;

    /// Visits the `WITH` queries itself, since each needs those before it as they have been
    /// rewritten.
    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<DataFusionError> {
        let mut with = query.with.take();
        let named = with
            .as_mut()
            .map(|with| std::mem::take(&mut with.cte_tables));
        let is_recursive = with.as_ref().is_some_and(|with| with.recursive);
        self.withs.push(with);
        for mut named in named.into_iter().flatten() {
            if is_recursive {
                self.visible().push(first_term(&named));
            }
            named.query.visit(self)?;
            if is_recursive {
                self.visible().pop();
            }
            self.visible().push(named);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<DataFusionError> {
        self.expressions += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<DataFusionError> {
        self.expressions -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<DataFusionError> {
        let outcome = self.in_body(&mut query.body, query.order_by.as_mut());
        query.with = self.withs.pop().flatten();
        flow(outcome)
    }
}

impl Joins<'_> {
    /// The queries of the innermost `WITH`, which must be there.
    fn visible(&mut self) -> &mut Vec<Cte> {
        let with = self.withs.last_mut().and_then(Option::as_mut);
        &mut with.expect("a WITH query is in a WITH clause").cte_tables
    }

    fn in_body(&self, body: &mut SetExpr, order: Option<&mut OrderBy>) -> Result<()> {
        match body {
            SetExpr::Select(select) => self.in_select(select, order),
            SetExpr::SetOperation { left, right, .. } => {
                self.in_body(left, None)?;
                self.in_body(right, None)
            }
            _ => Ok(()),
        }
    }

    fn in_select(&self, select: &mut Select, order: Option<&mut OrderBy>) -> Result<()> {
        if !select.from.iter().any(has_using) {
            return Ok(());
        }
        let tables = Tables {
            state: self.state,
            withs: self.withs.iter().flatten().collect(),
        };
        let columns = tables.write_out(&mut select.from)?;
        references::rewrite(select, order, &columns)?;
        match self.expressions {
            0 => Ok(()),
            _ => references::refuse_in_subqueries(select, &columns),
        }
    }
}

/// What gives a recursive query its columns.
fn first_term(named: &Cte) -> Cte {
    let mut first = named.clone();
    if let SetExpr::SetOperation { left, .. } = &*named.query.body {
        first.query.body = left.clone();
    }
    first
}
