//! Adds, subtracts and multiplies decimals without a check of each row, while their values fit in
//! 64 bits.
//!
//! No such result can overflow 128. A batch with a larger value goes to Arrow's own kernels.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, RecordBatch};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::kernels::numeric::{add, mul, sub};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Schema};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::BinaryExpr;
use datafusion::physical_expr_common::datum::apply;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};

use crate::plan::{Plan, relies_on_order};

type Expression = Arc<dyn PhysicalExpr>;

#[derive(Debug)]
pub(crate) struct Decimals;

#[derive(Debug)]
struct Arithmetic {
    original: BinaryExpr,
    result: DataType,
    /// What brings each side of a sum or a difference to the result's scale.
    factors: [i64; 2],
}

impl PhysicalOptimizerRule for Decimals {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        if relies_on_order(&plan)? {
            return Ok(plan);
        }
        plan.transform_up(
            |node| Ok(rewrite(&node)?.map_or(Transformed::no(node), Transformed::yes)),
        )
        .data()
    }

    fn name(&self) -> &str {
        "Decimals"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn rewrite(node: &Plan) -> Result<Option<Plan>> {
    let [input] = node.children()[..] else {
        return Ok(None);
    };
    let schema = input.schema();
    let mut is_changed = false;
    let mut replace = |expression: &Expression| {
        let replaced = expression.clone().transform_up(|part| {
            Ok(
                Arithmetic::new(&part, &schema).map_or(Transformed::no(part), |it| {
                    Transformed::yes(Arc::new(it) as _)
                }),
            )
        })?;
        is_changed |= replaced.transformed;
        Result::<_>::Ok(replaced.data)
    };
    if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        let column = |column: &ProjectionExpr| {
            Ok(ProjectionExpr::new(replace(&column.expr)?, &column.alias))
        };
        let columns = projection
            .expr()
            .iter()
            .map(column)
            .collect::<Result<Vec<_>>>()?;
        let rebuilt =
            || ProjectionExec::try_new_with_schema_metadata(columns, input.clone(), &node.schema());
        return Ok(is_changed
            .then(rebuilt)
            .transpose()?
            .map(|projection| Arc::new(projection) as _));
    }
    // The arguments of a later stage name the columns of the first one's input.
    use AggregateMode::{Partial, Single, SinglePartitioned};
    let is_first = |aggregate: &&AggregateExec| {
        matches!(aggregate.mode(), Partial | Single | SinglePartitioned)
    };
    let Some(aggregate) = node.downcast_ref::<AggregateExec>().filter(is_first) else {
        return Ok(None);
    };
    let function = |function: &Arc<AggregateFunctionExpr>| {
        if !function.order_bys().is_empty() || function.is_reversed() {
            return Ok(function.clone());
        }
        let arguments = function
            .expressions()
            .iter()
            .map(&mut replace)
            .collect::<Result<_>>()?;
        Ok(function
            .with_new_expressions(arguments, Vec::new())
            .map_or_else(|| function.clone(), Arc::new))
    };
    let functions = aggregate
        .aggr_expr()
        .iter()
        .map(function)
        .collect::<Result<Vec<_>>>()?;
    Ok(is_changed.then(|| Arc::new(aggregate.with_new_aggr_exprs(functions)) as _))
}

impl Arithmetic {
    fn new(expression: &Expression, schema: &Schema) -> Option<Self> {
        use Operator::{Minus, Multiply, Plus};
        let original = expression
            .downcast_ref::<BinaryExpr>()
            .filter(|it| matches!(it.op(), Plus | Minus | Multiply))?;
        let scale = |expression: &Expression| match expression.data_type(schema) {
            Ok(DataType::Decimal128(_, scale)) => Some(i32::from(scale)),
            _ => None,
        };
        let left = scale(original.left())?;
        let right = scale(original.right())?;
        let factor = |side: i32| 10_i64.checked_pow(left.max(right).abs_diff(side));
        let factors = [factor(left)?, factor(right)?];
        let result = expression.data_type(schema).ok()?;
        Some(Self {
            original: original.clone(),
            result,
            factors,
        })
    }

    fn evaluate_in_64_bits(
        &self,
        left: &ColumnarValue,
        right: &ColumnarValue,
    ) -> Option<Decimal128Array> {
        fn values(array: &ArrayRef) -> Option<impl Iterator<Item = i128>> {
            Some(
                array
                    .as_primitive_opt::<Decimal128Type>()?
                    .values()
                    .iter()
                    .copied(),
            )
        }
        use ColumnarValue::{Array, Scalar};
        let (results, nulls) = match (left, right) {
            (Array(left), Array(right)) => (
                self.all(values(left)?.zip(values(right)?))?,
                NullBuffer::union(left.nulls(), right.nulls()),
            ),
            (Array(left), &Scalar(ScalarValue::Decimal128(Some(right), ..))) => (
                self.all(values(left)?.map(|left| (left, right)))?,
                left.nulls().cloned(),
            ),
            (&Scalar(ScalarValue::Decimal128(Some(left), ..)), Array(right)) => (
                self.all(values(right)?.map(|right| (left, right)))?,
                right.nulls().cloned(),
            ),
            _ => return None,
        };
        Some(Decimal128Array::new(results.into(), nulls).with_data_type(self.result.clone()))
    }

    fn all(&self, pairs: impl Iterator<Item = (i128, i128)>) -> Option<Vec<i128>> {
        let product = |left: i64, right: i64| i128::from(left).wrapping_mul(right.into());
        let [left_factor, right_factor] = self.factors;
        let right_factor = if *self.original.op() == Operator::Minus {
            -right_factor
        } else {
            right_factor
        };
        match self.original.op() {
            Operator::Multiply => map_if_narrow(pairs, product),
            _ => map_if_narrow(pairs, |left, right| {
                product(left, left_factor).wrapping_add(product(right, right_factor))
            }),
        }
    }
}

/// `None` if any value needs more than 64 bits.
fn map_if_narrow(
    pairs: impl Iterator<Item = (i128, i128)>,
    operate: impl Fn(i64, i64) -> i128,
) -> Option<Vec<i128>> {
    let mut lost = 0;
    let loss = |value: i128| (value >> 64) as i64 ^ (value as i64 >> 63);
    let results = pairs.map(|(left, right)| {
        lost |= loss(left) | loss(right);
        operate(left as i64, right as i64)
    });
    Some(results.collect()).filter(|_| lost == 0)
}

impl PhysicalExpr for Arithmetic {
    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let left = self.original.left().evaluate(batch)?;
        let right = self.original.right().evaluate(batch)?;
        match (self.evaluate_in_64_bits(&left, &right), self.original.op()) {
            (Some(results), _) => Ok(ColumnarValue::Array(Arc::new(results))),
            (None, Operator::Plus) => apply(&left, &right, add),
            (None, Operator::Minus) => apply(&left, &right, sub),
            (None, _) => apply(&left, &right, mul),
        }
    }

    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(self.result.clone())
    }

    fn nullable(&self, schema: &Schema) -> Result<bool> {
        self.original.nullable(schema)
    }

    fn children(&self) -> Vec<&Expression> {
        self.original.children()
    }

    /// `CASE` gives its branches a narrower batch, and so new children of the same types.
    fn with_new_children(self: Arc<Self>, children: Vec<Expression>) -> Result<Expression> {
        let original = BinaryExpr::new(
            children[0].clone(),
            *self.original.op(),
            children[1].clone(),
        );
        Ok(Arc::new(Self {
            original,
            result: self.result.clone(),
            factors: self.factors,
        }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(")?;
        self.original.fmt_sql(f)?;
        f.write_str(")")
    }
}

impl fmt::Display for Arithmetic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "decimal({})", self.original)
    }
}

impl PartialEq for Arithmetic {
    fn eq(&self, other: &Self) -> bool {
        self.original == other.original
    }
}

impl Eq for Arithmetic {}

impl Hash for Arithmetic {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.original.hash(state);
    }
}
