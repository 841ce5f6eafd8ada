//! Every pass, in order.

use std::fmt;
use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::functions::datetime::now::NowFunc;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;
use datafusion::optimizer::{AnalyzerRule, Optimizer, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_optimizer::projection_pushdown::ProjectionPushdown;
use datafusion::physical_optimizer::sanity_checker::SanityCheckPlan;

use crate::build_sides::BuildSides;
use crate::decimals::Decimals;
use crate::dependencies::{self, OncePerSubquery, TrueDependencies};
use crate::filter_pushdown::SafeFilterPushdown;
use crate::functions::{Extreme, Framed, Sum};
use crate::interruptible::{Checked, Interruptible};
use crate::join_filters::JoinFilters;
use crate::join_order::JoinOrder;
use crate::join_sides::JoinSides;
use crate::planner::Planner;
use crate::predicates::Predicates;
use crate::projection_pushdown::SafeProjectionPushdown;
use crate::range_joins::RangeJoins;
use crate::relations::Relations;
use crate::repairs::Repairs;
use crate::sanity_check::SanityCheck;
use crate::self_equalities::SelfEqualities;
use crate::stand_in::StandIns;
use crate::syntax::{MixedTimes, Operators, Sampling};
use crate::types::UTC;
use crate::windows::TopRows;
use crate::{
    Pushdown, as_of, coercion, copies, distinct, grouping, guards, library, nested_casts,
    set_operations, sorting, subqueries, windows,
};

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

/// One pass over a logical plan, before DataFusion optimizes it.
struct Analysis(
    &'static str,
    fn(LogicalPlan, &ConfigOptions) -> Result<LogicalPlan>,
);

/// Builds a state with DataFusion's functions and rules, and ours among them.
pub fn session_state(
    builder: SessionStateBuilder,
    passes: Passes,
    pushdown: &'static dyn Pushdown,
) -> Result<SessionState> {
    let mut builder = builder
        .with_default_features()
        .with_analyzer_rules(analyzer_rules())
        .with_optimizer_rules(logical_rules())
        .with_relation_planners(vec![Arc::new(Relations), Arc::new(Sampling)])
        .with_physical_optimizer_rules(physical_rules(passes, pushdown));
    if passes == Passes::All {
        builder = builder.with_query_planner(Arc::new(Planner));
    }
    let planners = builder.expr_planners().get_or_insert_default();
    planners.insert(0, Arc::new(MixedTimes));
    planners.insert(0, Arc::new(Operators));
    let mut state = builder.build();
    // It refuses `x IS TRUE` below an aggregate, which the physical plan takes to be nullable.
    state
        .config_mut()
        .options_mut()
        .execution
        .skip_physical_aggregate_schema_check = true;
    let built_in = state.aggregate_functions().values();
    let framed = built_in.filter(|function| Framed::is_needed_by(function));
    let mut ours: Vec<_> = framed.cloned().map(Framed::of).collect();
    ours.extend([Sum::udaf(), Extreme::min(), Extreme::max()]);
    for function in ours {
        state.register_udaf(function)?;
    }
    // With no zone, it would be taken for a local time beside a column that has one.
    let mut options = (**state.config_options()).clone();
    options
        .execution
        .time_zone
        .get_or_insert_with(|| UTC.to_owned());
    state.register_udf(Arc::new(NowFunc::new_with_config(&options).into()))?;
    library::register(&mut state)?;
    Ok(state)
}

fn analyzer_rules() -> Vec<Arc<dyn AnalyzerRule + Send + Sync>> {
    vec![
        Arc::new(Analysis("as_of_joins", |plan, _| as_of::plan_joins(plan))),
        Arc::new(Analysis("set_operations", |plan, _| {
            set_operations::count_duplicates(plan)
        })),
        Arc::new(Analysis("subqueries", |plan, _| subqueries::unnest(plan))),
        Arc::new(ResolveGroupingFunction::new()),
        Arc::new(Analysis("type_coercion", coercion::coerce)),
        Arc::new(Analysis("distinct", distinct::regroup)),
        Arc::new(Analysis("copies", |plan, _| copies::bound(plan))),
        Arc::new(Analysis("nested_casts", |plan, _| {
            nested_casts::separate(plan)
        })),
        Arc::new(Analysis("guards", |plan, _| guards::guard(plan))),
    ]
}

fn logical_rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    let safe = Arc::new(SafeFilterPushdown::default());
    let mut rules: Vec<Arc<dyn OptimizerRule + Send + Sync>> = Vec::new();
    for rule in Optimizer::new().rules {
        match rule.name() {
            name if name == safe.name() => {
                rules.extend([safe.clone() as _, Arc::new(SelfEqualities) as _])
            }
            name if dependencies::READERS.contains(&name) => {
                rules.push(Arc::new(TrueDependencies));
                rules.push(match rule.apply_order() {
                    Some(_) => rule,
                    None => Arc::new(OncePerSubquery(rule)),
                });
            }
            _ => rules.push(rule),
        }
    }
    let checked = |rule| Arc::new(Checked::<dyn OptimizerRule + Send + Sync>(rule)) as _;
    rules.into_iter().map(checked).collect()
}

fn physical_rules(passes: Passes, pushdown: &'static dyn Pushdown) -> Vec<PhysicalRule> {
    let mut rules: Vec<PhysicalRule> = Vec::new();
    for rule in PhysicalOptimizer::new().rules {
        match rule.name() {
            // It finds a filter's columns below a join by their names, and so may take the other
            // side's. The logical optimizer has pushed filters already.
            name if name == FilterPushdown::new().name() => {}
            name if name == ProjectionPushdown::new().name() => {
                rules.push(Arc::new(SafeProjectionPushdown))
            }
            name if name == SanityCheckPlan::new().name() => rules.push(Arc::new(SanityCheck)),
            name if name == JoinSelection::new().name() && passes == Passes::All => {
                rules.extend([Arc::new(JoinOrder) as _, rule, Arc::new(JoinSides)]);
            }
            _ => rules.push(rule),
        }
    }
    if passes == Passes::All {
        rules.push(Arc::new(JoinFilters(pushdown)));
    }
    rules.push(Arc::new(Repairs));
    match passes {
        Passes::All => rules.extend(last_rules(pushdown)),
        Passes::Required => rules.push(Arc::new(Interruptible)),
    }
    let checked = |rule: PhysicalRule| Arc::new(Checked(rule)) as _;
    rules.into_iter().map(checked).collect()
}

/// The rules whose operators cannot be serialized. Each worker applies them to its own tasks, so a
/// join's keys filter the rows that are scanned in the same task.
pub fn worker_rules(pushdown: &'static dyn Pushdown) -> Vec<PhysicalRule> {
    let mut rules: Vec<PhysicalRule> = vec![
        Arc::new(FilterPushdown::new_post_optimization()),
        Arc::new(JoinFilters(pushdown)),
    ];
    rules.extend(last_rules(pushdown));
    rules
}

fn last_rules(pushdown: &'static dyn Pushdown) -> [PhysicalRule; 7] {
    [
        Arc::new(TopRows),
        Arc::new(Predicates(pushdown)),
        Arc::new(Decimals),
        Arc::new(BuildSides),
        Arc::new(StandIns(&[
            grouping::choose,
            sorting::choose,
            windows::choose,
        ])),
        Arc::new(RangeJoins),
        Arc::new(Interruptible),
    ]
}

impl AnalyzerRule for Analysis {
    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        (self.1)(plan, config)
    }

    fn name(&self) -> &str {
        self.0
    }
}

impl fmt::Debug for Analysis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}
