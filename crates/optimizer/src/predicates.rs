//! Gives a filter's simple tests to [`Kernel`]s, and runs them first. A filter of a scan becomes
//! part of that scan.
//!
//! After each side of an `AND` that drops most rows, DataFusion copies the rest of the batch, to
//! spare the other side some work. That pays before a costly test, but a comparison of every row is
//! quicker than the copy.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, conjunction, conjunction_opt, split_conjunction};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};

use crate::as_written::is_as_written;
use crate::kernels::Kernel;
use crate::plan::{Plan, relies_on_order};
use crate::{Conjunct, Pushdown};

type Expression = Arc<dyn PhysicalExpr>;

#[derive(Debug)]
pub(crate) struct Predicates(pub(crate) &'static dyn Pushdown);

impl PhysicalOptimizerRule for Predicates {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let may_rewrite = !relies_on_order(&plan)?;
        let may_skip = !is_as_written(config) && self.0.may_skip_by_keys(&plan);
        plan.transform_up(|node| {
            let Some(filter) = node.downcast_ref::<FilterExec>() else {
                return Ok(Transformed::no(node));
            };
            let predicate = filter.predicate();
            let schema = filter.input().schema();
            if node.fetch().is_none() && self.0.accepts(filter.input()) {
                return Ok(Transformed::yes(
                    self.0.push(filter, conjuncts(predicate, &schema, may_skip)),
                ));
            }
            let Some(predicate) = rewrite(predicate, &schema).filter(|_| may_rewrite) else {
                return Ok(Transformed::no(node));
            };
            Ok(Transformed::yes(Arc::new(
                FilterExecBuilder::from(filter)
                    .with_predicate(predicate)
                    .build()?,
            ) as _))
        })
        .data()
    }

    fn name(&self) -> &str {
        "Predicates"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// A comparison cannot fail, so moving it forward only spares the other tests some rows.
fn rewrite(predicate: &Expression, schema: &Schema) -> Option<Expression> {
    let (comparisons, mut rest): (Vec<_>, Vec<_>) = split_conjunction(predicate)
        .into_iter()
        .cloned()
        .partition(|test| Kernel::comparisons(test, schema).is_some());
    let first = conjunction_opt(comparisons).map(|all| Kernel::comparisons(&all, schema));
    let mut is_changed = first.is_some();
    for test in &mut rest {
        if let Some(kernel) = Kernel::pattern(test, schema) {
            (*test, is_changed) = (kernel, true);
        }
    }
    let first = first.map_or(Some(None), |kernel| kernel.map(Some))?;
    is_changed.then(|| conjunction(first.into_iter().chain(rest)))
}

/// For a scan: the comparisons of each column, then those between columns, and then the rest as
/// they were written.
fn conjuncts(predicate: &Expression, schema: &Schema, may_skip: bool) -> Vec<Conjunct> {
    let (mut groups, mut rest): (Vec<(_, Vec<_>)>, _) = (Vec::new(), Vec::new());
    for test in split_conjunction(predicate).into_iter().cloned() {
        let columns = collect_columns(&test);
        match groups.iter_mut().find(|group| group.0 == columns) {
            _ if Kernel::comparisons(&test, schema).is_none() => rest.push(test),
            Some(group) => group.1.push(test),
            None => groups.push((columns, vec![test])),
        }
    }
    groups.sort_by_key(|group| group.0.len());
    let conjunct = |test: Expression| {
        let kernel = Kernel::comparisons(&test, schema).or_else(|| Kernel::pattern(&test, schema));
        Conjunct {
            is_pure: kernel.is_some(),
            may_skip,
            predicate: kernel.unwrap_or(test),
        }
    };
    groups
        .into_iter()
        .map(|group| conjunction(group.1))
        .chain(rest)
        .map(conjunct)
        .collect()
}
