//! DataFusion's physical planner, with the operators of ours that only a logical plan can choose.
//!
//! Each node that gets one is marked. DataFusion plans the node as usual, and hands that plan back
//! at the mark.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::DFSchemaRef;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore,
};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};

use crate::as_written::is_as_written;
use crate::plan::{Plan, is_low_memory};
use crate::shared_aggregates::{self, SharedExec, SharedRows};
use crate::windows::{HashWindowExec, may_hash};

#[derive(Debug)]
pub(crate) struct Planner;

/// Marks the settings of a plan that will be sent to workers, and so must have only operators that
/// can be serialized.
#[derive(Debug)]
pub struct ForWorkers;

#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
struct Marked {
    mark: Mark,
    node: LogicalPlan,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
enum Mark {
    /// A use of the repeated aggregate with this index.
    Shared(usize),
    HashWindow,
}

/// Has the rows of each repeated aggregate.
struct MarkPlanner(Vec<Arc<SharedRows>>);

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, state: &dyn Session) -> Result<Plan> {
        let is_for_workers = state.config().get_extension::<ForWorkers>().is_some();
        if is_for_workers || is_low_memory(state.config_options()) {
            let planner = DefaultPhysicalPlanner::default();
            return planner.create_physical_plan(plan, state).await;
        }
        let repeated = match is_as_written(state.config_options()) {
            true => Vec::new(),
            false => shared_aggregates::repeated(plan)?,
        };
        let marked = mark(plan.clone(), &repeated).data()?;
        let marks = MarkPlanner(repeated.iter().map(|_| Arc::default()).collect());
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(marks)]);
        planner.create_physical_plan(&marked, state).await
    }
}

fn mark(node: LogicalPlan, repeated: &[LogicalPlan]) -> Result<Transformed<LogicalPlan>> {
    let own = match &node {
        LogicalPlan::Window(window) => may_hash(window).then_some(Mark::HashWindow),
        LogicalPlan::Aggregate(_) => repeated
            .iter()
            .position(|aggregate| shared_aggregates::is_same(aggregate, &node))
            .map(Mark::Shared),
        _ => None,
    };
    let below = node
        .map_subqueries(|subquery| mark(subquery, repeated))?
        .transform_data(|node| node.map_children(|input| mark(input, repeated)))?;
    Ok(match own {
        Some(mark) => Transformed::yes(LogicalPlan::Extension(Extension {
            node: Arc::new(Marked {
                mark,
                node: below.data,
            }),
        })),
        None => below,
    })
}

#[async_trait]
impl ExtensionPlanner for MarkPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Plan],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Plan>> {
        let Some(marked) = node.as_any().downcast_ref::<Marked>() else {
            return Ok(None);
        };
        let usual = inputs[0].clone();
        let ours = match marked.mark {
            Mark::Shared(index) => SharedExec::plan(usual, self.0[index].clone()),
            Mark::HashWindow => HashWindowExec::replacing(&usual).unwrap_or(usual),
        };
        with_names_of(ours, marked.node.schema()).map(Some)
    }
}

/// DataFusion demands the logical names at a mark, though its own plan of a union may have others.
fn with_names_of(plan: Plan, logical: &DFSchemaRef) -> Result<Plan> {
    let physical = plan.schema();
    if logical.matches_arrow_schema(&physical) {
        return Ok(plan);
    }
    let fields = physical.fields().iter().zip(logical.fields()).enumerate();
    let outputs = fields.map(|(index, (own, wanted))| {
        ProjectionExpr::new(Arc::new(Column::new(own.name(), index)), wanted.name())
    });
    Ok(Arc::new(ProjectionExec::try_new(outputs, plan)?))
}

impl UserDefinedLogicalNodeCore for Marked {
    fn name(&self) -> &str {
        "Marked"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.node]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.node.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.mark)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self {
            mark: self.mark,
            node: inputs.swap_remove(0),
        })
    }
}
