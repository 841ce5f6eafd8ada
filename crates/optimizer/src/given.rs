//! Streams that are open already, as the input of an operator.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{internal_datafusion_err, internal_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use futures::stream::BoxStream;
use futures::{StreamExt, stream};

use crate::plan::Plan;

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

pub(crate) fn replay(batches: Vec<RecordBatch>) -> Batches {
    stream::iter(batches).map(Ok).boxed()
}

pub(crate) struct GivenExec {
    partitions: Mutex<Vec<Option<Batches>>>,
    properties: Arc<PlanProperties>,
    /// A join fills in its filter only if it finds that below its probe side.
    origin: Option<Plan>,
}

impl GivenExec {
    pub(crate) fn new(schema: SchemaRef, partitions: Vec<Batches>) -> Self {
        Self::with(EquivalenceProperties::new(schema), partitions)
    }

    /// For some of the rows of `origin`.
    pub(crate) fn part_of(origin: &Plan, partitions: Vec<Batches>) -> Self {
        Self::new(origin.schema(), partitions)
    }

    /// For rows of one partition of `origin`, in their order.
    pub(crate) fn rest_of(origin: &Plan, rows: Batches) -> Self {
        Self::with(origin.properties().eq_properties.clone(), vec![rows])
    }

    fn with(known: EquivalenceProperties, partitions: Vec<Batches>) -> Self {
        let properties = PlanProperties::new(
            known,
            Partitioning::UnknownPartitioning(partitions.len()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self {
            partitions: Mutex::new(partitions.into_iter().map(Some).collect()),
            properties: Arc::new(properties),
            origin: None,
        }
    }

    pub(crate) fn all_of(origin: &Plan, partitions: Vec<Batches>) -> Self {
        Self {
            origin: Some(origin.clone()),
            ..Self::part_of(origin, partitions)
        }
    }
}

impl ExecutionPlan for GivenExec {
    fn name(&self) -> &str {
        "GivenExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.origin.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        internal_err!("a running plan cannot be changed")
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let partitions = self.partitions.lock();
        let batches = partitions.unwrap_or_else(PoisonError::into_inner)[partition].take();
        let batches = batches.ok_or_else(|| internal_datafusion_err!("a stream was read twice"))?;
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }
}

impl DisplayAs for GivenExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for GivenExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
