//! Finds the row groups that a join's keys or a top-k's last row rule out, by their bounds.
//!
//! They are still fetched and verified, so neither the ranges that are read nor what the host can
//! tamper with depends on the keys. They are only not decrypted or decoded.

use std::sync::Arc;

use datafusion::physical_expr::{PhysicalExpr, conjunction};
use datafusion::physical_expr_common::physical_expr::snapshot_generation;
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;

use super::Scan;
use super::part::Part;
use super::prune;
use super::select::Selection;

/// For one partition of a scan.
pub(super) struct Skipper {
    /// The filters of the steps above, if any may rule out row groups.
    keys: Option<Arc<dyn PhysicalExpr>>,
    known: Option<Verdict>,
}

/// What one state of the filters says of one file.
struct Verdict {
    generation: u64,
    file: usize,
    /// In order.
    needed: Vec<usize>,
}

impl Skipper {
    pub(super) fn new(selection: &Selection) -> Self {
        let filters = selection.tests.iter();
        let filters: Vec<_> = filters
            .filter_map(|test| test.join_keys().cloned())
            .collect();
        Self {
            keys: (!filters.is_empty()).then(|| conjunction(filters)),
            known: None,
        }
    }

    pub(super) fn rules_out(&mut self, scan: &Scan, part: &Part) -> bool {
        let (Some(keys), Some(group)) = (&self.keys, &part.row_group) else {
            return false;
        };
        let generation = snapshot_generation(keys);
        self.known
            .take_if(|known| known.generation != generation || known.file != part.file);
        let known = self.known.get_or_insert_with(|| {
            let predicate = PruningPredicateBuilder::new()
                .with_file_schema(scan.output.clone())
                .build(keys.clone());
            Verdict {
                generation,
                file: part.file,
                needed: prune::row_groups(scan, &group.file, predicate.as_deref()),
            }
        });
        known.needed.binary_search(&group.index).is_err()
    }
}
