//! Every pass, in order.

use std::sync::Arc;

use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;

use crate::Pushdown;
use crate::build_sides::BuildSides;
use crate::decimals::Decimals;
use crate::grouping::Grouping;
use crate::join_filters::JoinFilters;
use crate::join_sides::JoinSides;
use crate::predicates::Predicates;
use crate::yielding::Yielding;

/// One pass over a physical plan.
pub type PhysicalRule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// Which of our passes run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Passes {
    /// All of them.
    All,
    /// Not those that only make a query faster, so that tests can compare.
    Required,
}

/// DataFusion's rules for a physical plan, with ours among them.
pub fn physical_rules(passes: Passes, pushdown: &'static dyn Pushdown) -> Vec<PhysicalRule> {
    let mut rules = PhysicalOptimizer::new().rules;
    if passes == Passes::All {
        let selection = rules
            .iter()
            .position(|rule| rule.name() == JoinSelection::new().name());
        rules.insert(
            selection.map_or(0, |selection| selection + 1),
            Arc::new(JoinSides),
        );
        rules.push(Arc::new(JoinFilters(pushdown)));
        rules.extend(worker_rules(pushdown));
    }
    rules.push(Arc::new(Yielding));
    rules
}

/// The rules whose operators cannot be serialized. Each worker applies them to its own tasks.
pub fn worker_rules(pushdown: &'static dyn Pushdown) -> [PhysicalRule; 4] {
    [
        Arc::new(Predicates(pushdown)),
        Arc::new(Decimals),
        Arc::new(BuildSides),
        Arc::new(Grouping),
    ]
}
