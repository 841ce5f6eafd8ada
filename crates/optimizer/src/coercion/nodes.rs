//! The types that a node itself brings together, beside those of its expressions.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, JoinConstraint};
use datafusion::error::Result;
use datafusion::logical_expr::binary::type_union_resolution;
use datafusion::logical_expr::expr_rewriter::{NamePreserver, coerce_plan_expr_for_schema};
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan, Union, Values};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;

use super::arithmetic::check_output;
use super::common_type::{Operands, to_float};
use super::keys::{as_canonical, as_key};
use crate::functions::MASKED;
use crate::logical::{columns, map_named, project, replace};

/// Takes a node whose inputs are coerced, and whose own expressions are not.
pub(super) fn prepare(node: LogicalPlan, zone: Option<&str>) -> Result<LogicalPlan> {
    match node {
        LogicalPlan::Union(union) => unify_inputs(union, zone),
        LogicalPlan::Distinct(Distinct::All(rows)) => {
            let rows = map_columns(Arc::unwrap_or_clone(rows), as_canonical)?;
            Ok(LogicalPlan::Distinct(Distinct::All(rows.into())))
        }
        LogicalPlan::Unnest(mut unnest) => {
            unnest.input = Arc::new(map_columns(
                Arc::unwrap_or_clone(unnest.input),
                |column, schema| {
                    let is_unnested = column
                        .try_as_col()
                        .is_some_and(|it| unnest.exec_columns.contains(it));
                    if is_unnested && matches!(column.get_type(schema)?, DataType::Struct(_)) {
                        replace(column, |parent| MASKED.call([parent]));
                    }
                    Ok(())
                },
            )?);
            Ok(LogicalPlan::Unnest(unnest))
        }
        // Its recursive term reads a table of the types that were planned.
        LogicalPlan::RecursiveQuery(query) => {
            let planned = query.schema.clone();
            let retyped = |term| coerce_plan_expr_for_schema(term, &planned).map(Transformed::yes);
            LogicalPlan::RecursiveQuery(query)
                .map_children(retyped)
                .data()
        }
        other => Ok(other),
    }
}

/// Takes a node whose expressions are coerced.
pub(super) fn finish(mut node: LogicalPlan, operands: &Operands) -> Result<LogicalPlan> {
    let schema = operands.schema;
    match &mut node {
        LogicalPlan::Filter(filter) => {
            filter.predicate =
                std::mem::take(&mut filter.predicate).cast_to(&DataType::Boolean, schema)?;
        }
        LogicalPlan::Join(join) => {
            for (left, right) in &mut join.on {
                operands.compare(vec![left, right])?;
            }
        }
        LogicalPlan::Sort(sort) => sort
            .expr
            .iter_mut()
            .try_for_each(|key| as_key(&mut key.expr, schema))?,
        LogicalPlan::Aggregate(aggregate) => {
            for key in &mut aggregate.group_expr {
                *key = canonical_group(std::mem::take(key), schema)?;
            }
        }
        LogicalPlan::Distinct(Distinct::On(distinct)) => {
            let order = distinct.sort_expr.iter_mut().flatten();
            let mut keys = distinct
                .on_expr
                .iter_mut()
                .chain(order.map(|key| &mut key.expr));
            keys.try_for_each(|key| as_key(key, schema))?;
        }
        LogicalPlan::Projection(_) => {
            node = map_named(node, |output| check_output(output, schema))?
        }
        LogicalPlan::Values(values) => retype_values(values)?,
        _ => {}
    }
    let mut node = TypeCoercionRewriter::new(schema).coerce_plan(node)?;
    if let LogicalPlan::Join(join) = &mut node
        && join.join_constraint == JoinConstraint::On
    {
        join.on
            .iter_mut()
            .flat_map(|(left, right)| [left, right])
            .try_for_each(|key| as_key(key, schema))?;
    }
    node.recompute_schema()
}

fn canonical_group(mut key: Expr, schema: &DFSchema) -> Result<Expr> {
    if let Expr::GroupingSet(_) = key {
        return key
            .map_children(|key| canonical_group(key, schema).map(Transformed::yes))
            .data();
    }
    let name = NamePreserver::new_for_projection().save(&key);
    as_canonical(&mut key, schema)?;
    Ok(name.restore(key))
}

/// The same plan, with a projection if `change` changes any column.
fn map_columns(
    plan: LogicalPlan,
    change: impl Fn(&mut Expr, &DFSchema) -> Result<()>,
) -> Result<LogicalPlan> {
    let mut outputs = columns(plan.schema());
    outputs
        .iter_mut()
        .try_for_each(|output| change(output, plan.schema()))?;
    with_outputs(plan, outputs)
}

/// Puts these in place of the plan's columns, under the same names.
fn with_outputs(plan: LogicalPlan, outputs: Vec<Expr>) -> Result<LogicalPlan> {
    let old = columns(plan.schema());
    if outputs == old {
        return Ok(plan);
    }
    let names = NamePreserver::new_for_projection();
    project(
        plan,
        outputs
            .into_iter()
            .zip(&old)
            .map(|(new, old)| names.save(old).restore(new)),
    )
}

fn unify_inputs(union: Union, zone: Option<&str>) -> Result<LogicalPlan> {
    let mut outputs: Vec<_> = union
        .inputs
        .iter()
        .map(|input| columns(input.schema()))
        .collect();
    for index in 0..union.schema.fields().len() {
        // Each input's column stands as a column of one made-up table, to find the casts that it
        // needs.
        let types = union
            .inputs
            .iter()
            .map(|input| input.schema().field(index).data_type().clone());
        let fields = types
            .enumerate()
            .map(|(input, kind)| Field::new(input.to_string(), kind, true));
        let schema = DFSchema::from_unqualified_fields(fields.collect(), Default::default())?;
        let mut casts = columns(&schema);
        Operands {
            schema: &schema,
            zone,
        }
        .unify(casts.iter_mut().collect())?;
        for (outputs, cast) in outputs.iter_mut().zip(casts) {
            let column = outputs[index].clone();
            let own = |part| {
                Ok(if let Expr::Column(Column { .. }) = part {
                    Transformed::yes(column.clone())
                } else {
                    Transformed::no(part)
                })
            };
            outputs[index] = cast.transform_up(own).data()?;
        }
    }
    let inputs = union.inputs.into_iter().zip(outputs);
    let inputs = inputs
        .map(|(input, outputs)| with_outputs(Arc::unwrap_or_clone(input), outputs).map(Arc::new));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let types = inputs[0]
        .schema()
        .fields()
        .iter()
        .map(|field| field.data_type().clone());
    let schema = with_types(&union.schema, types)?.into();
    Ok(LogicalPlan::Union(Union { inputs, schema }))
}

/// DataFusion has cast the cells of each column to one type already.
fn retype_values(values: &mut Values) -> Result<()> {
    let none = DFSchema::empty();
    let mut types = Vec::new();
    for (index, field) in values.schema.fields().iter().enumerate() {
        let mut cells: Vec<_> = values
            .values
            .iter_mut()
            .map(|row| &mut row[index])
            .collect();
        let floats: Vec<_> = cells
            .iter()
            .map(|cell| float_cast_to_decimal(cell))
            .collect();
        if floats.iter().any(Option::is_some) && floats.iter().any(Option::is_none) {
            for (cell, float) in cells.iter_mut().zip(floats) {
                replace(cell, |cell| {
                    to_float(
                        float.unwrap_or_else(|| uncast_literal(cell)),
                        DataType::Float64,
                    )
                });
            }
        }
        let found = cells
            .iter()
            .map(|cell| cell.get_type(&none))
            .collect::<Result<Vec<_>>>()?;
        let planned = field.data_type();
        let is_as_planned = found.iter().all(|kind| kind == planned || kind.is_null());
        let common = if is_as_planned {
            None
        } else {
            type_union_resolution(&found)
        };
        if let Some(common) = &common {
            for cell in cells {
                *cell = std::mem::take(cell).unalias().cast_to(common, &none)?;
            }
        }
        types.push(common.unwrap_or_else(|| planned.clone()));
    }
    values.schema = with_types(&values.schema, types.into_iter())?.into();
    Ok(())
}

/// The float in a cell, if it has been cast to a decimal with the places that DataFusion gives
/// floats.
fn float_cast_to_decimal(cell: &Expr) -> Option<Expr> {
    let Expr::Cast(cast) = cell.clone().unalias() else {
        return None;
    };
    let is_float = matches!(
        (
            cast.expr.get_type(&DFSchema::empty()).ok()?,
            cast.field.data_type()
        ),
        (DataType::Float64, DataType::Decimal128(30.., 15..))
            | (DataType::Float32, DataType::Decimal128(14.., 7..))
    );
    is_float.then_some(*cast.expr)
}

fn uncast_literal(cell: Expr) -> Expr {
    match cell.unalias() {
        Expr::Cast(cast) if cast.expr.as_literal().is_some() => *cast.expr,
        other => other,
    }
}

fn with_types(schema: &DFSchema, types: impl Iterator<Item = DataType>) -> Result<DFSchema> {
    let fields = schema.iter().zip(types);
    let fields = fields.map(|((table, field), kind)| {
        (
            table.cloned(),
            Arc::new(field.as_ref().clone().with_data_type(kind)),
        )
    });
    DFSchema::new_with_metadata(fields.collect(), schema.metadata().clone())
}
