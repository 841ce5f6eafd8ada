//! Makes the plan that joins a graph's inputs in a given order.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinSide, JoinType, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, conjunction};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExecBuilder;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::projection::ProjectionExec;

use super::graph::{Condition, Graph, Inputs, Source, Tree, inputs_of};
use crate::plan::{Plan, column_index};

type Expression = Arc<dyn PhysicalExpr>;

/// A part of the new plan.
struct Built {
    plan: Plan,
    inputs: Inputs,
    columns: Vec<Source>,
}

/// The plan has the columns of `schema`, which is that of the joins as they were written.
pub(super) fn plan(graph: &Graph, tree: &Tree, schema: &Schema) -> Result<Plan> {
    let whole = build(graph, tree)?;
    let outputs = graph.outputs.iter().zip(schema.fields());
    let outputs = outputs
        .map(|(&source, field)| Ok((whole.column(source)?, field.name().clone())))
        .collect::<Result<Vec<_>>>()?;
    let projection = ProjectionExec::try_new_with_schema_metadata(outputs, whole.plan, schema)?;
    Ok(Arc::new(projection))
}

fn build(graph: &Graph, tree: &Tree) -> Result<Built> {
    match *tree {
        Tree::Input(input) => {
            let plan = graph.inputs[input].clone();
            let columns = 0..plan.schema().fields().len();
            Ok(Built {
                plan,
                inputs: 1 << input,
                columns: columns.map(|column| Source { input, column }).collect(),
            })
        }
        Tree::Join(ref left, ref right) => {
            let left = narrow(graph, build(graph, left)?)?;
            let right = narrow(graph, build(graph, right)?)?;
            join(graph, left, right)
        }
    }
}

fn join(graph: &Graph, left: Built, right: Built) -> Result<Built> {
    let mut keys = Vec::new();
    for class in &graph.classes {
        for left_key in unequated(class, left.inputs) {
            for right_key in unequated(class, right.inputs) {
                keys.push((left.column(left_key)?, right.column(right_key)?));
            }
        }
    }
    let (mut fallible, mut first): (Vec<_>, Vec<_>) = graph
        .conditions
        .iter()
        .filter(|condition| condition.is_between(left.inputs, right.inputs))
        .partition(|condition| condition.may_fail);
    // One that may fail sees only the rows that have passed all those before it.
    if first.is_empty() && !fallible.is_empty() {
        first.push(fallible.remove(0));
    }
    let filter = join_filter(&first, &left, &right)?;
    let join = HashJoinExecBuilder::new(left.plan, right.plan, keys, JoinType::Inner)
        .with_filter(filter)
        .with_partition_mode(graph.mode);
    let mut joined = Built {
        plan: Arc::new(join.build()?),
        inputs: left.inputs | right.inputs,
        columns: [left.columns, right.columns].concat(),
    };
    for condition in fallible {
        let predicate = bind(condition, &joined.columns, &joined.plan.schema())?;
        joined.plan = Arc::new(FilterExec::try_new(predicate, joined.plan)?);
    }
    Ok(joined)
}

/// The columns of a class by which these inputs must be joined with others. Once two of the inputs
/// that have any are joined, all are known to be equal, and one is enough.
fn unequated(class: &[Source], inputs: Inputs) -> Vec<Source> {
    let mut members: Vec<_> = class.to_vec();
    members.retain(|source| source.is_in(inputs));
    if inputs_of(&members).count_ones() > 1 {
        members.truncate(1);
    }
    members
}

fn join_filter(
    conditions: &[&Condition],
    left: &Built,
    right: &Built,
) -> Result<Option<JoinFilter>> {
    if conditions.is_empty() {
        return Ok(None);
    }
    let mut sources = Vec::new();
    let mut indexes = Vec::new();
    let mut fields = Vec::new();
    for (side, built) in [(JoinSide::Left, left), (JoinSide::Right, right)] {
        for (index, &source) in built.columns.iter().enumerate() {
            if conditions.iter().any(|condition| reads(condition, source)) {
                sources.push(source);
                indexes.push(ColumnIndex { index, side });
                fields.push(built.plan.schema().field(index).clone());
            }
        }
    }
    let schema = Arc::new(Schema::new(fields));
    let tests = conditions.iter().map(|it| bind(it, &sources, &schema));
    let expression = conjunction(tests.collect::<Result<Vec<_>>>()?);
    Ok(Some(JoinFilter::new(expression, indexes, schema)))
}

/// Drops the columns that nothing above needs.
fn narrow(graph: &Graph, built: Built) -> Result<Built> {
    let inputs = built.inputs;
    let open_classes = graph.classes.iter();
    let open_classes = open_classes.filter(|class| inputs_of(*class) & !inputs != 0);
    let keys: Vec<_> = open_classes.flat_map(|it| unequated(it, inputs)).collect();
    let is_read_later = |source: Source| {
        let mut conditions = graph.conditions.iter();
        conditions.any(|condition| !condition.is_within(inputs) && reads(condition, source))
    };
    let mut columns = built.columns.clone();
    columns.retain(|it| keys.contains(it) || graph.outputs.contains(it) || is_read_later(*it));
    if columns.len() == built.columns.len() {
        return Ok(built);
    }
    let schema = built.plan.schema();
    let output = |&source: &Source| {
        let column = column_of(source, &built.columns, &schema)?;
        let name = column.name().to_owned();
        Ok((Arc::new(column) as Expression, name))
    };
    let outputs = columns.iter().map(output).collect::<Result<Vec<_>>>()?;
    Ok(Built {
        plan: Arc::new(ProjectionExec::try_new(outputs, built.plan)?),
        inputs,
        columns,
    })
}

fn reads(condition: &Condition, source: Source) -> bool {
    condition.columns.iter().any(|column| column.1 == source)
}

/// The condition, over rows that have these columns.
fn bind(condition: &Condition, columns: &[Source], schema: &Schema) -> Result<Expression> {
    let rebound = condition.expression.clone().transform_up(|part| {
        let index = column_index(&part);
        match condition.columns.iter().find(|it| Some(it.0) == index) {
            Some(&(_, source)) => {
                let column = column_of(source, columns, schema)?;
                Ok(Transformed::yes(Arc::new(column) as _))
            }
            None => Ok(Transformed::no(part)),
        }
    });
    rebound.data()
}

fn column_of(source: Source, columns: &[Source], schema: &Schema) -> Result<Column> {
    let index = columns.iter().position(|&column| column == source);
    let index = index.ok_or_else(|| internal_datafusion_err!("a join has lost a column"))?;
    Ok(Column::new(schema.field(index).name(), index))
}

impl Built {
    fn column(&self, source: Source) -> Result<Expression> {
        Ok(Arc::new(column_of(
            source,
            &self.columns,
            &self.plan.schema(),
        )?))
    }
}
