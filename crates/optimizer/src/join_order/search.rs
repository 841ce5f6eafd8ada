//! Finds a cheap order, with no cross product: the cheapest for a few inputs, and a greedy one for
//! many.

use super::cost::{Joined, Model};
use super::graph::Tree;

/// Trying every order takes up to 3 to the power of this many steps.
const MOST_FOR_EVERY_ORDER: usize = 11;

pub(super) fn cheapest(model: &Model) -> Option<(Joined, Tree)> {
    match model.input_count() <= MOST_FOR_EVERY_ORDER {
        true => of_every_order(model),
        false => greedy(model),
    }
}

/// The cheapest way to join a set of inputs, and the set that is its left side.
type Best = Option<(Joined, usize)>;

/// Dynamic programming over the sets of inputs, each of which comes after its subsets.
fn of_every_order(model: &Model) -> Option<(Joined, Tree)> {
    let mut best: Vec<Best> = vec![None; 1 << model.input_count()];
    for set in 1..best.len() {
        best[set] = match set.is_power_of_two() {
            true => Some((model.input(set.trailing_zeros() as usize), set)),
            false => {
                let split = |left: usize| {
                    let (left_side, _) = best[left].as_ref()?;
                    let (right_side, _) = best[set ^ left].as_ref()?;
                    Some((model.join(left_side, right_side)?, left))
                };
                // The highest input stays on the right, so each split is tried once.
                let splits = subsets(set ^ 1 << set.ilog2()).filter_map(split);
                splits.min_by(|a, b| a.0.cost.total_cmp(&b.0.cost))
            }
        };
    }
    let all = best.len() - 1;
    Some((best[all]?.0, tree_of(&best, all)?))
}

/// All but the empty one.
fn subsets(set: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(set), move |subset| {
        Some((subset - 1) & set).filter(|&next| next != 0)
    })
}

fn tree_of(best: &[Best], set: usize) -> Option<Tree> {
    if set.is_power_of_two() {
        return Some(Tree::Input(set.trailing_zeros() as usize));
    }
    let (_, left) = best[set]?;
    let sides = [tree_of(best, left)?, tree_of(best, set ^ left)?];
    let [left, right] = sides.map(Box::new);
    Some(Tree::Join(left, right))
}

/// Always joins the two parts that give the fewest rows.
fn greedy(model: &Model) -> Option<(Joined, Tree)> {
    let mut parts: Vec<_> = (0..model.input_count())
        .map(|index| (model.input(index), Tree::Input(index)))
        .collect();
    while parts.len() > 1 {
        let pairs = (0..parts.len()).flat_map(|right| (0..right).map(move |left| (left, right)));
        let joins = pairs.filter_map(|(left, right)| {
            Some((model.join(&parts[left].0, &parts[right].0)?, left, right))
        });
        let (joined, left, right) = joins.min_by(|a, b| a.0.rows.total_cmp(&b.0.rows))?;
        let (_, right) = parts.remove(right);
        let (_, left) = parts.remove(left);
        parts.push((joined, Tree::Join(left.into(), right.into())));
    }
    parts.pop()
}
