//! Runs DataFusion's join on the rows that it is given.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use futures::StreamExt;

use super::allowance::{BYTES_PER_ROW, Chunk};
use crate::given::{Batches, GivenExec, replay};
use crate::plan::Plan;

/// For an integer key, DataFusion makes an array with this many bytes for each value in its range.
const BYTES_PER_VALUE: usize = 4;

/// Such an array may take this part of the memory, if the join runs whole.
const ARRAY_SHARE: usize = 8;

#[derive(Clone)]
pub(super) struct Join {
    /// Without its inputs, whose own tables it would keep in memory.
    pub(super) planned: Arc<HashJoinExec>,
    pub(super) context: Arc<TaskContext>,
}

impl Join {
    pub(super) fn new(planned: &HashJoinExec, context: Arc<TaskContext>) -> Result<Self> {
        let empty = |side: &Plan| Arc::new(GivenExec::part_of(side, vec![replay(vec![])])) as Plan;
        let sides = vec![empty(&planned.left), empty(&planned.right)];
        let planned = Arc::new(planned.builder().with_new_children(sides)?.build()?);
        Ok(Self { planned, context })
    }

    /// With the planned join's filter of its probe side, and its metrics.
    pub(super) fn whole(
        &self,
        build: Chunk,
        probes: Vec<Batches>,
        probe_side: &Plan,
    ) -> Result<Vec<Batches>> {
        let probes = match self.planned.mode {
            PartitionMode::CollectLeft => GivenExec::all_of(probe_side, probes),
            _ => GivenExec::part_of(probe_side, probes),
        };
        let table = GivenExec::part_of(&self.planned.left, vec![replay(build.batches)]);
        let sides: Vec<Plan> = vec![Arc::new(table), Arc::new(probes)];
        let join = self.planned.builder().with_new_children(sides)?;
        let array_bytes = match self.context.memory_pool().memory_limit() {
            MemoryLimit::Finite(bytes) => (bytes / ARRAY_SHARE).max(BYTES_PER_ROW * build.rows),
            _ => usize::MAX,
        };
        let density = (BYTES_PER_VALUE * build.rows) as f64 / array_bytes.max(1) as f64;
        self.run(&join.build_exec()?, density)
    }

    /// It fills in no filter, which would drop the rows that other parts match.
    pub(super) fn part(&self, build: Batches, probes: Vec<Batches>) -> Result<Vec<Batches>> {
        self.run_part(Arc::new(self.of_part(build, probes)?))
    }

    /// The same rows and columns, by a table of the probe side.
    pub(super) fn swapped_part(&self, build: Batches, probe: Batches) -> Result<Vec<Batches>> {
        let join = self.of_part(build, vec![probe])?;
        self.run_part(join.swap_inputs(PartitionMode::CollectLeft)?)
    }

    fn of_part(&self, build: Batches, probes: Vec<Batches>) -> Result<HashJoinExec> {
        let sides: Vec<Plan> = vec![
            Arc::new(GivenExec::part_of(&self.planned.left, vec![build])),
            Arc::new(GivenExec::part_of(&self.planned.right, probes)),
        ];
        let join = self.planned.builder().reset_state();
        let join = join.with_partition_mode(PartitionMode::CollectLeft);
        join.with_new_children(sides)?.build()
    }

    /// A part's keys span the whole range, so its array may be no larger than a hash table.
    fn run_part(&self, join: Plan) -> Result<Vec<Batches>> {
        self.run(&join, BYTES_PER_VALUE as f64 / BYTES_PER_ROW as f64)
    }

    /// Keys that have under `density` of the values in their range get a hash table.
    fn run(&self, join: &Plan, density: f64) -> Result<Vec<Batches>> {
        let mut context = self.context.clone();
        let planned = &context.session_config().options().execution;
        if density > planned.perfect_hash_join_min_key_density {
            let mut config = context.session_config().clone();
            let options = &mut config.options_mut().execution;
            options.perfect_hash_join_min_key_density = density;
            // A plan that has been made looks up no function.
            context = Arc::new(TaskContext::new(
                None,
                context.session_id(),
                config,
                HashMap::new(),
                HashMap::new(),
                HashMap::new(),
                HashMap::new(),
                context.runtime_env(),
            ));
        }
        let partitions = 0..join.output_partitioning().partition_count();
        let output = |partition| Ok(join.execute(partition, context.clone())?.boxed());
        partitions.map(output).collect()
    }
}
