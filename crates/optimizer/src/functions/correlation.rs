//! `corr` by groups. DataFusion's subtracts sums of squares, which leaves only noise of values that
//! are large and close together, such as times.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, Float64Array, UInt64Array};
use datafusion::arrow::datatypes::{Float64Type, UInt64Type};
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};

#[derive(Default)]
pub(super) struct Correlations(Vec<Moments>);

/// Of some pairs. The sums are of their distances from the means.
#[derive(Clone, Copy, Default)]
struct Moments {
    count: u64,
    mean_x: f64,
    sum_xx: f64,
    mean_y: f64,
    sum_yy: f64,
    sum_xy: f64,
}

impl Moments {
    /// The pairwise update of Chan, Golub and LeVeque.
    fn merge(&mut self, other: Self) {
        if self.count == 0 {
            *self = other;
        } else if other.count > 0 {
            let share = other.count as f64 / (self.count + other.count) as f64;
            let weight = self.count as f64 * share;
            let dx = other.mean_x - self.mean_x;
            let dy = other.mean_y - self.mean_y;
            self.count += other.count;
            self.mean_x += dx * share;
            self.mean_y += dy * share;
            self.sum_xx += other.sum_xx + dx * dx * weight;
            self.sum_yy += other.sum_yy + dy * dy * weight;
            self.sum_xy += other.sum_xy + dx * dy * weight;
        }
    }

    /// NaN and null are as DataFusion gives them without groups.
    fn correlation(&self) -> Option<f64> {
        match [self.mean_x, self.mean_y].map(f64::is_nan) {
            [true, true] => Some(f64::NAN),
            [false, false] if self.sum_xx != 0.0 && self.sum_yy != 0.0 => {
                Some(self.sum_xy / self.sum_xx.sqrt() / self.sum_yy.sqrt())
            }
            _ => None,
        }
    }
}

/// Each row's own moments. A row that has a null, or fails the filter, counts for nothing.
fn of_rows<'a>(
    values: &'a [ArrayRef],
    filter: Option<&'a BooleanArray>,
) -> impl Iterator<Item = Moments> + 'a {
    let [xs, ys] = [0, 1].map(|index| values[index].as_primitive::<Float64Type>());
    let mut passes = filter.map(BooleanArray::iter);
    xs.iter().zip(ys).map(move |pair| {
        let passes = passes
            .as_mut()
            .is_none_or(|it| it.next() == Some(Some(true)));
        match pair {
            (Some(mean_x), Some(mean_y)) if passes => Moments {
                count: 1,
                mean_x,
                mean_y,
                ..Moments::default()
            },
            _ => Moments::default(),
        }
    })
}

/// In the order of DataFusion's fields for the state.
fn to_state(groups: &[Moments]) -> Vec<ArrayRef> {
    let floats = |field: fn(&Moments) -> f64| -> ArrayRef {
        Arc::new(Float64Array::from_iter_values(groups.iter().map(field)))
    };
    vec![
        Arc::new(UInt64Array::from_iter_values(
            groups.iter().map(|it| it.count),
        )),
        floats(|it| it.mean_x),
        floats(|it| it.sum_xx),
        floats(|it| it.mean_y),
        floats(|it| it.sum_yy),
        floats(|it| it.sum_xy),
    ]
}

impl GroupsAccumulator for Correlations {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.0.resize(group_count, Moments::default());
        for (&group, moments) in groups.iter().zip(of_rows(values, filter)) {
            self.0[group].merge(moments);
        }
        Ok(())
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.0.resize(group_count, Moments::default());
        let counts = states[0].as_primitive::<UInt64Type>();
        let floats = [1, 2, 3, 4, 5].map(|index| states[index].as_primitive::<Float64Type>());
        for (row, &group) in groups.iter().enumerate() {
            let [mean_x, sum_xx, mean_y, sum_yy, sum_xy] = floats.map(|it| it.value(row));
            self.0[group].merge(Moments {
                count: counts.value(row),
                mean_x,
                sum_xx,
                mean_y,
                sum_yy,
                sum_xy,
            });
        }
        Ok(())
    }

    fn evaluate(&mut self, groups: EmitTo) -> Result<ArrayRef> {
        let groups = groups.take_needed(&mut self.0);
        let results: Float64Array = groups.iter().map(Moments::correlation).collect();
        Ok(Arc::new(results))
    }

    fn state(&mut self, groups: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(to_state(&groups.take_needed(&mut self.0)))
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        Ok(to_state(&of_rows(values, filter).collect::<Vec<_>>()))
    }

    fn size(&self) -> usize {
        self.0.capacity() * size_of::<Moments>()
    }
}
