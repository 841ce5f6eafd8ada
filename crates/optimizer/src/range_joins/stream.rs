//! The rows of a range join, for each kind of join.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use datafusion::arrow::array::{
    ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, UInt64Array, new_null_array,
};
use datafusion::arrow::compute::{concat_batches, filter, take};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{JoinSide, JoinType, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::TryStreamExt;

use super::index::{Bound, Index, Keys, keys};
use crate::views;

/// What all partitions share: the left input, its index, and what to make of a match.
pub(super) struct Build {
    rows: RecordBatch,
    index: Index,
    is_matched: Vec<AtomicBool>,
    /// The partitions that have not seen their last probe row.
    probing: AtomicUsize,
    bounds: [Bound; 2],
    kind: JoinType,
    condition: JoinFilter,
    schema: SchemaRef,
    columns: Vec<ColumnIndex>,
    batch_size: usize,
    _reservation: MemoryReservation,
}

pub(super) struct Partition {
    build: Arc<Build>,
    input: SendableRecordBatchStream,
    step: Step,
}

enum Step {
    Read,
    Probe(Probe),
    /// The last partition gives the build rows that stand alone, from this one on.
    Finish(usize),
}

/// A batch of the right input.
struct Probe {
    rows: RecordBatch,
    keys: Vec<Option<Keys>>,
    is_matched: Vec<bool>,
    /// The row that is being looked up, and how far its search has come.
    row: usize,
    end: Option<usize>,
}

/// Some rows of one input, or nulls in their place.
type Side<'a> = Option<(&'a RecordBatch, &'a UInt64Array)>;

impl Build {
    pub(super) async fn new(
        join: &NestedLoopJoinExec,
        bounds: [Bound; 2],
        context: Arc<TaskContext>,
    ) -> Result<Self> {
        let reservation = MemoryConsumer::new("a range join").register(context.memory_pool());
        let batch_size = context.session_config().batch_size();
        let mut input = join.left().execute(0, context)?;
        let mut batches = Vec::new();
        while let Some(batch) = input.try_next().await? {
            let batch = views::compact(&batch)?;
            reservation
                .try_grow(batch.get_array_memory_size() + batch.num_rows() * Index::ROW_BYTES)?;
            batches.push(batch);
        }
        let rows = concat_batches(&input.schema(), &batches)?;
        drop(batches);

        let kind = *join.join_type();
        let (_, all) = build_join_schema(&join.left().schema(), &join.right().schema(), &kind);
        let columns = match join.projection() {
            Some(kept) => kept.iter().map(|&index| all[index].clone()).collect(),
            None => all,
        };
        let condition = join.filter().cloned();
        Ok(Self {
            index: Index::new(&bounds, &rows)?,
            is_matched: (0..rows.num_rows()).map(|_| false.into()).collect(),
            probing: join.right().output_partitioning().partition_count().into(),
            rows,
            bounds,
            kind,
            condition: condition.ok_or_else(|| internal_datafusion_err!("no condition"))?,
            schema: join.schema(),
            columns,
            batch_size,
            _reservation: reservation,
        })
    }

    /// Tests pairs, notes the matches, and gives them if the join has pairs.
    fn pairs(&self, probe: &mut Probe, candidates: [Vec<u64>; 2]) -> Result<RecordBatch> {
        let [left, right] = candidates.map(UInt64Array::from);
        let tested = gather(
            self.condition.schema(),
            self.condition.column_indices(),
            [Some((&self.rows, &left)), Some((&probe.rows, &right))],
            None,
        )?;
        let holds = self.condition.expression().evaluate(&tested)?;
        let holds = holds.into_array(left.len())?;
        let matching = |rows: &UInt64Array| -> Result<UInt64Array> {
            Ok(filter(rows, holds.as_boolean())?.as_primitive().clone())
        };
        let left = matching(&left)?;
        let right = matching(&right)?;
        if self.kind != JoinType::Inner {
            for (&left, &right) in left.values().iter().zip(right.values()) {
                self.is_matched[left as usize].store(true, Relaxed);
                probe.is_matched[right as usize] = true;
            }
        }
        if self.kind != JoinType::Inner && !self.kind.is_outer() {
            return Ok(RecordBatch::new_empty(self.schema.clone()));
        }
        let sides = [Some((&self.rows, &left)), Some((&probe.rows, &right))];
        gather(&self.schema, &self.columns, sides, None)
    }

    /// Of some rows of one side, each with whether it matched, those that the join gives alone.
    fn alone(
        &self,
        side: JoinSide,
        batch: &RecordBatch,
        rows: impl Iterator<Item = (usize, bool)>,
    ) -> Result<RecordBatch> {
        let as_left = match side {
            JoinSide::Left => self.kind,
            _ => self.kind.swap(),
        };
        let is_given = |(_, is_matched): &(usize, bool)| match as_left {
            JoinType::Left | JoinType::Full | JoinType::LeftAnti => !is_matched,
            JoinType::LeftSemi => *is_matched,
            other => other == JoinType::LeftMark,
        };
        let (rows, marks): (Vec<_>, Vec<_>) = rows.filter(is_given).unzip();
        if rows.is_empty() {
            return Ok(RecordBatch::new_empty(self.schema.clone()));
        }
        let rows = UInt64Array::from_iter_values(rows.into_iter().map(|row| row as u64));
        let sides =
            [JoinSide::Left, JoinSide::Right].map(|it| (it == side).then_some((batch, &rows)));
        let marks = Arc::new(BooleanArray::from(marks));
        gather(&self.schema, &self.columns, sides, Some(marks))
    }
}

impl Partition {
    pub(super) fn new(build: Arc<Build>, input: SendableRecordBatchStream) -> Self {
        Self {
            build,
            input,
            step: Step::Read,
        }
    }

    /// It gives a batch, though it be empty, for each batch of pairs that it tests. So it can be
    /// cancelled, and lets other tasks run.
    pub(super) async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let build = &self.build;
        loop {
            match &mut self.step {
                Step::Read => match self.input.try_next().await? {
                    Some(rows) => self.step = Step::Probe(Probe::new(rows, &build.bounds)?),
                    None if build.probing.fetch_sub(1, AcqRel) == 1 => self.step = Step::Finish(0),
                    None => return Ok(None),
                },
                Step::Probe(probe) => {
                    let candidates = probe.candidates(&build.index, build.batch_size);
                    if !candidates[0].is_empty() {
                        return build.pairs(probe, candidates).map(Some);
                    }
                    let rows = probe.is_matched.iter().copied().enumerate();
                    let alone = build.alone(JoinSide::Right, &probe.rows, rows)?;
                    self.step = Step::Read;
                    return Ok(Some(alone));
                }
                Step::Finish(next) => {
                    let rows = *next..build.rows.num_rows().min(*next + build.batch_size);
                    if rows.is_empty() {
                        return Ok(None);
                    }
                    *next = rows.end;
                    let rows = rows.map(|row| (row, build.is_matched[row].load(Relaxed)));
                    return build.alone(JoinSide::Left, &build.rows, rows).map(Some);
                }
            }
        }
    }
}

impl Probe {
    fn new(rows: RecordBatch, bounds: &[Bound; 2]) -> Result<Self> {
        Ok(Self {
            keys: keys(bounds, |bound| &bound.probe, &rows)?,
            is_matched: vec![false; rows.num_rows()],
            rows,
            row: 0,
            end: None,
        })
    }

    /// The build rows and the probe rows of the next pairs, up to `most` of them.
    fn candidates(&mut self, index: &Index, most: usize) -> [Vec<u64>; 2] {
        let mut left = Vec::new();
        let mut right = Vec::new();
        while left.len() < most
            && let Some(&keys) = self.keys.get(self.row)
        {
            let found = keys.and_then(|keys| {
                let end = self.end.get_or_insert_with(|| index.end(keys));
                index.previous(end, keys)
            });
            if let Some(found) = found {
                left.push(found);
                right.push(self.row as u64);
            } else {
                self.row += 1;
                self.end = None;
            }
        }
        [left, right]
    }
}

fn gather(
    schema: &SchemaRef,
    columns: &[ColumnIndex],
    [left, right]: [Side; 2],
    marks: Option<ArrayRef>,
) -> Result<RecordBatch> {
    let count = left.or(right).map_or(0, |(_, rows)| rows.len());
    let mut arrays = Vec::with_capacity(columns.len());
    for (column, field) in columns.iter().zip(schema.fields()) {
        let taken = |(batch, rows): (&RecordBatch, &UInt64Array)| {
            take(batch.column(column.index), rows, None)
        };
        let array = match column.side {
            JoinSide::Left => left.map(taken).transpose()?,
            JoinSide::Right => right.map(taken).transpose()?,
            JoinSide::None => marks.clone(),
        };
        arrays.push(array.unwrap_or_else(|| new_null_array(field.data_type(), count)));
    }
    let options = RecordBatchOptions::new().with_row_count(Some(count));
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        arrays,
        &options,
    )?)
}
