//! A tree of inner joins, as its inputs and the conditions between them.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LambdaExpr, LikeExpr, Literal,
    NotExpr,
};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, conjunction_opt, split_conjunction};
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode,
};
use datafusion::physical_plan::projection::ProjectionExec;

use crate::plan::{Plan, column_index};
use crate::range_joins::has_range;

type Expression = Arc<dyn PhysicalExpr>;

/// Some of a graph's inputs, with one bit for each.
pub(super) type Inputs = u64;

pub(super) struct Graph {
    pub(super) inputs: Vec<Plan>,
    /// Each lists columns that must all be equal.
    pub(super) classes: Vec<Vec<Source>>,
    /// In the order in which the text's joins apply them.
    pub(super) conditions: Vec<Condition>,
    pub(super) outputs: Vec<Source>,
    pub(super) written: Tree,
    pub(super) mode: PartitionMode,
    products: Products,
}

/// What becomes of a join with no equality. The text may have one only because it lists two tables
/// together that a third links.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Products {
    Moved,
    /// It is one of the graph's inputs.
    Kept,
}

/// An inner join that may be moved.
struct Movable<'a> {
    sides: [&'a Plan; 2],
    keys: &'a [(Expression, Expression)],
    filter: Option<&'a JoinFilter>,
}

/// A column of one of the inputs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Source {
    pub(super) input: usize,
    pub(super) column: usize,
}

/// An order of joins.
pub(super) enum Tree {
    Input(usize),
    Join(Box<Tree>, Box<Tree>),
}

/// A test other than an equality of two columns.
pub(super) struct Condition {
    pub(super) expression: Expression,
    /// The columns that the expression reads, each with its index there.
    pub(super) columns: Vec<(usize, Source)>,
    /// What must be joined first. One that may fail needs all that the text joined before it, so
    /// that it meets no row which it would not have met.
    pub(super) needs: Inputs,
    pub(super) may_fail: bool,
}

/// What one node of the text's tree gives.
struct Subtree {
    tree: Tree,
    inputs: Inputs,
    columns: Vec<Source>,
}

impl Graph {
    /// `None` unless `node` is a hash join that may be moved, with at most 64 inputs under it.
    pub(super) fn of(node: &Plan, products: Products) -> Option<Self> {
        movable(node, products)?;
        let mut graph = Self {
            mode: node.downcast_ref::<HashJoinExec>()?.mode,
            products,
            inputs: Vec::new(),
            classes: Vec::new(),
            conditions: Vec::new(),
            outputs: Vec::new(),
            written: Tree::Input(0),
        };
        let whole = graph.add(node)?;
        graph.outputs = whole.columns;
        graph.written = whole.tree;
        Some(graph)
    }

    fn add(&mut self, node: &Plan) -> Option<Subtree> {
        if let Some(join) = movable(node, self.products) {
            return self.add_join(join);
        }
        if is_inside(node, self.products) {
            let mut below = self.add(node.children()[0])?;
            let picked = picked_columns(node)?.into_iter();
            below.columns = picked.map(|column| below.columns[column]).collect();
            return Some(below);
        }
        let input = self.inputs.len();
        self.inputs.push(node.clone());
        let columns = 0..node.schema().fields().len();
        Some(Subtree {
            tree: Tree::Input(input),
            inputs: Inputs::checked_shl(1, input as u32)?,
            columns: columns.map(|column| Source { input, column }).collect(),
        })
    }

    fn add_join(&mut self, join: Movable) -> Option<Subtree> {
        let left = self.add(join.sides[0])?;
        let right = self.add(join.sides[1])?;
        let inputs = left.inputs | right.inputs;
        for (left_key, right_key) in join.keys {
            self.equate([
                left.columns[column_index(left_key)?],
                right.columns[column_index(right_key)?],
            ]);
        }
        if let Some(filter) = join.filter {
            let source = |column: &ColumnIndex| match column.side {
                JoinSide::Left => left.columns[column.index],
                _ => right.columns[column.index],
            };
            let sources: Vec<_> = filter.column_indices().iter().map(source).collect();
            self.add_conditions(filter, &sources, inputs);
        }
        Some(Subtree {
            tree: Tree::Join(left.tree.into(), right.tree.into()),
            inputs,
            columns: [left.columns, right.columns].concat(),
        })
    }

    fn equate(&mut self, pair: [Source; 2]) {
        let has_either = |class: &mut Vec<Source>| pair.iter().any(|it| class.contains(it));
        let mut merged: Vec<_> = self.classes.extract_if(.., has_either).flatten().collect();
        for source in pair {
            if !merged.contains(&source) {
                merged.push(source);
            }
        }
        self.classes.push(merged);
    }

    fn add_conditions(&mut self, filter: &JoinFilter, sources: &[Source], joined: Inputs) {
        let conjuncts = split_conjunction(filter.expression()).into_iter().cloned();
        let (fallible, safe): (Vec<_>, Vec<_>) = conjuncts.partition(may_fail);
        for expression in safe.into_iter().chain(conjunction_opt(fallible)) {
            let mut read: Vec<_> = collect_columns(&expression)
                .iter()
                .map(Column::index)
                .collect();
            read.sort_unstable();
            let may_fail = may_fail(&expression);
            let needs = match may_fail || read.is_empty() {
                true => joined,
                false => inputs_of(read.iter().map(|&index| &sources[index])),
            };
            self.conditions.push(Condition {
                expression,
                columns: read.iter().map(|&index| (index, sources[index])).collect(),
                needs,
                may_fail,
            });
        }
    }
}

impl Source {
    pub(super) fn is_in(self, inputs: Inputs) -> bool {
        inputs & 1 << self.input != 0
    }
}

impl Condition {
    /// Whether a plan that joins just these inputs has applied it.
    pub(super) fn is_within(&self, inputs: Inputs) -> bool {
        self.needs & !inputs == 0 && inputs.count_ones() > 1
    }

    /// Whether the join of these two sides is the one to apply it.
    pub(super) fn is_between(&self, left: Inputs, right: Inputs) -> bool {
        self.is_within(left | right) && !self.is_within(left) && !self.is_within(right)
    }
}

pub(super) fn inputs_of<'a>(sources: impl IntoIterator<Item = &'a Source>) -> Inputs {
    let bits = sources.into_iter().map(|source| 1 << source.input);
    bits.fold(0, |all, bit| all | bit)
}

/// Whether it is a join that may be moved, or only picks columns of one.
pub(super) fn is_inside(node: &Plan, products: Products) -> bool {
    movable(node, products).is_some()
        || picked_columns(node).is_some() && is_inside(node.children()[0], products)
}

fn picked_columns(node: &Plan) -> Option<Vec<usize>> {
    let outputs = node.downcast_ref::<ProjectionExec>()?.expr().iter();
    outputs.map(|output| column_index(&output.expr)).collect()
}

fn movable(node: &Plan, products: Products) -> Option<Movable<'_>> {
    let (keys, filter) = if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        let is_plain = join.join_type == JoinType::Inner
            && join.null_equality == NullEquality::NullEqualsNothing
            && join.projection.is_none();
        is_plain.then_some((&join.on[..], join.filter.as_ref()))?
    } else if products == Products::Kept {
        return None;
    } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
        let is_plain = *join.join_type() == JoinType::Inner
            && join.projection().is_none()
            && !join.filter().is_some_and(has_range);
        is_plain.then_some((&[][..], join.filter()))?
    } else {
        node.is::<CrossJoinExec>().then_some((&[][..], None))?
    };
    let sides: [&Plan; 2] = node.children().try_into().ok()?;
    let [left, right] = sides.map(|side| side.schema());
    let are_like_columns = |keys: &(Expression, Expression)| {
        column_index(&keys.0)
            .zip(column_index(&keys.1))
            .is_some_and(|(a, b)| left.field(a).data_type() == right.field(b).data_type())
    };
    // A lambda's variables are numbered after the columns, which will be numbered anew.
    let is_fixed = |part: &Expression| part.is_volatile_node() || part.is::<LambdaExpr>();
    let has_fixed_filter = |filter: &JoinFilter| any_part(filter.expression(), is_fixed);
    let is_movable = node.fetch().is_none()
        && keys.iter().all(are_like_columns)
        && !filter.is_some_and(has_fixed_filter);
    is_movable.then_some(Movable {
        sides,
        keys,
        filter,
    })
}

fn may_fail(expression: &Expression) -> bool {
    use Operator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
    any_part(expression, |part| {
        let is_safe = match part.downcast_ref::<BinaryExpr>() {
            Some(binary) => matches!(binary.op(), And | Or | Eq | NotEq | Lt | LtEq | Gt | GtEq),
            None => {
                part.is::<Column>()
                    || part.is::<Literal>()
                    || part.is::<InListExpr>()
                    || part.is::<IsNullExpr>()
                    || part.is::<IsNotNullExpr>()
                    || part.is::<NotExpr>()
                    || part
                        .downcast_ref::<LikeExpr>()
                        .is_some_and(|like| like.pattern().is::<Literal>())
            }
        };
        !is_safe
    })
}

fn any_part(expression: &Expression, test: impl Fn(&Expression) -> bool) -> bool {
    expression.exists(|part| Ok(test(part))).unwrap_or(true)
}
