//! What a join of two sides gives and costs, in rows.

use super::graph::{Graph, Inputs, Source, Tree, inputs_of};
use crate::cardinality::Domain;
use crate::estimate::Estimates;

/// What a row of a hash table costs, beside one that is looked up or given out.
const BUILD_COST: f64 = 4.0;

/// The share of pairs that pass a condition other than an equality.
const CONDITION: f64 = 0.5;

pub(super) struct Model<'a> {
    graph: &'a Graph,
    /// Of each input.
    rows: Vec<f64>,
    classes: Vec<Class>,
}

/// Columns that must all be equal.
struct Class {
    inputs: Inputs,
    members: Vec<(Source, Domain)>,
}

/// Some inputs, joined in some order.
#[derive(Clone, Copy)]
pub(super) struct Joined {
    pub(super) inputs: Inputs,
    pub(super) rows: f64,
    pub(super) cost: f64,
}

impl<'a> Model<'a> {
    /// `None` if the size of an input cannot be guessed.
    pub(super) fn of(graph: &'a Graph) -> Option<Self> {
        let estimates = graph.inputs.iter().map(|input| Estimates::of(input).own);
        let estimates: Vec<_> = estimates.collect::<Option<_>>()?;
        let member = |source: &Source| (*source, estimates[source.input].columns[source.column]);
        let class = |sources: &Vec<Source>| Class {
            inputs: inputs_of(sources),
            members: sources.iter().map(member).collect(),
        };
        Some(Self {
            graph,
            rows: estimates.iter().map(|estimate| estimate.rows).collect(),
            classes: graph.classes.iter().map(class).collect(),
        })
    }

    pub(super) fn input_count(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn input(&self, index: usize) -> Joined {
        Joined {
            inputs: 1 << index,
            rows: self.rows[index],
            cost: 0.0,
        }
    }

    pub(super) fn of_tree(&self, tree: &Tree) -> Joined {
        match tree {
            Tree::Input(index) => self.input(*index),
            Tree::Join(left, right) => {
                let [left, right] = [left, right].map(|side| self.of_tree(side));
                let product = || self.on_keys(&left, &right, 1.0);
                self.join(&left, &right).unwrap_or_else(product)
            }
        }
    }

    /// `None` if no equality links the sides.
    pub(super) fn join(&self, left: &Joined, right: &Joined) -> Option<Joined> {
        let keys = self.key_values(left.inputs, right.inputs)?;
        Some(self.on_keys(left, right, keys))
    }

    /// For keys that have this many values.
    fn on_keys(&self, left: &Joined, right: &Joined, keys: f64) -> Joined {
        let conditions = self.graph.conditions.iter();
        let conditions = conditions.filter(|it| it.is_between(left.inputs, right.inputs));
        let pairs = left.rows * right.rows / keys;
        let rows = (pairs * CONDITION.powi(conditions.count() as i32)).max(1.0);
        let build = left.rows.min(right.rows);
        let probe = left.rows.max(right.rows);
        Joined {
            inputs: left.inputs | right.inputs,
            rows,
            cost: left.cost + right.cost + BUILD_COST * build + probe + rows,
        }
    }

    /// How many values the keys between the sides have, taken together.
    fn key_values(&self, left: Inputs, right: Inputs) -> Option<f64> {
        let links = || {
            let classes = self.classes.iter();
            classes.filter(move |class| class.inputs & left != 0 && class.inputs & right != 0)
        };
        let first = links().next()?;
        let each = || links().map(|class| self.class_values(class, left | right));
        let independent: f64 = each().product();

        // A key of several columns has no more values than a table with all of them has rows.
        let with_all = links().fold(left | right, |inputs, class| inputs & class.inputs);
        if with_all & left == 0 || with_all & right == 0 {
            return Some(independent);
        }
        let tables = first.members.iter().filter(|it| it.0.is_in(with_all));
        let rows = tables.map(|it| it.1.table_rows).fold(f64::MAX, f64::min);
        Some(each().fold(independent.min(rows), f64::max))
    }

    /// Each column's count is only an upper bound, so the least counts. But a row finds at most one
    /// match in a table whose key it is.
    fn class_values(&self, class: &Class, inputs: Inputs) -> f64 {
        let members = || class.members.iter().filter(move |it| it.0.is_in(inputs));
        let least = members().map(|it| it.1.values).fold(f64::MAX, f64::min);
        let smallest_table = members().min_by(|a, b| a.1.table_rows.total_cmp(&b.1.table_rows));
        match smallest_table {
            Some((source, domain)) if domain.values >= domain.table_rows => {
                least.max(self.rows[source.input].min(domain.values))
            }
            _ => least,
        }
    }
}
