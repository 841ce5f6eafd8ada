//! Tests of a batch that give what DataFusion's own expressions give, sooner.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch, StringViewArray, make_view,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{and_kleene, not, or_kleene};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, InListExpr, LikeExpr, Literal};
use memchr::memmem::Finder;

type Expression = Arc<dyn PhysicalExpr>;

/// Beyond these, skipping rows and hashing are quicker than testing every row against every value.
const MOST_LEVELS: usize = 12;
const MOST_VALUES: usize = 8;

/// The longest text that a view holds itself.
const INLINE: usize = 12;

/// It stands for its one child, which can take its place at any time.
#[derive(Debug)]
pub(crate) struct Kernel {
    original: Expression,
    test: Check,
}

#[derive(Debug)]
enum Check {
    And(Box<Check>, Box<Check>),
    Or(Box<Check>, Box<Check>),
    Not(Box<Check>),
    /// A comparison of columns and constants of a fixed width.
    Compare(Expression),
    /// Whether the text column with this index has one of these values.
    OneOf(usize, Vec<String>),
    /// Whether it has all of these pieces, in order.
    Holds(usize, Vec<Finder<'static>>),
}

impl Kernel {
    /// For comparisons of columns and constants, under `AND` and `OR`.
    pub(crate) fn comparisons(original: &Expression, schema: &Schema) -> Option<Expression> {
        Some(Arc::new(Self {
            test: comparisons(original, schema, MOST_LEVELS)?,
            original: original.clone(),
        }))
    }

    /// For `LIKE '%one%another%'`, which would otherwise be a regular expression.
    pub(crate) fn pattern(original: &Expression, schema: &Schema) -> Option<Expression> {
        let like = original
            .downcast_ref::<LikeExpr>()
            .filter(|like| !like.case_insensitive())?;
        let inner = text(like.pattern())?.strip_prefix('%')?.strip_suffix('%')?;
        let pieces = Some(inner)
            .filter(|inner| inner.contains('%') && !inner.contains(['_', '\\']))?
            .split('%');
        let pieces = pieces
            .map(|piece| Finder::new(piece).into_owned())
            .collect();
        let test =
            Check::Holds(text_column(like.expr(), schema)?, pieces).negated_if(like.negated());
        Some(Arc::new(Self {
            test,
            original: original.clone(),
        }))
    }
}

fn comparisons(expression: &Expression, schema: &Schema, levels: usize) -> Option<Check> {
    if let Some(list) = expression
        .downcast_ref::<InListExpr>()
        .filter(|list| (1..=MOST_VALUES).contains(&list.len()))
    {
        let values = list
            .list()
            .iter()
            .map(|value| text(value).map(str::to_owned))
            .collect::<Option<_>>()?;
        return Some(
            Check::OneOf(text_column(list.expr(), schema)?, values).negated_if(list.negated()),
        );
    }
    let binary = expression.downcast_ref::<BinaryExpr>()?;
    let left = binary.left();
    let right = binary.right();
    let side = |side| comparisons(side, schema, levels.checked_sub(1)?).map(Box::new);
    let is_plain = |side: &Expression| {
        (side.is::<Column>() || side.is::<Literal>())
            && side.data_type(schema).is_ok_and(|kind| kind.is_primitive())
    };
    match binary.op() {
        Operator::And => Some(Check::And(side(left)?, side(right)?)),
        Operator::Or => Some(Check::Or(side(left)?, side(right)?)),
        operator @ (Operator::Eq | Operator::NotEq) if let Some(value) = text(right) => Some(
            Check::OneOf(text_column(left, schema)?, vec![value.to_owned()])
                .negated_if(*operator != Operator::Eq),
        ),
        Operator::Eq
        | Operator::NotEq
        | Operator::Lt
        | Operator::LtEq
        | Operator::Gt
        | Operator::GtEq => {
            (is_plain(left) && is_plain(right)).then(|| Check::Compare(expression.clone()))
        }
        _ => None,
    }
}

fn text(expression: &Expression) -> Option<&str> {
    match expression.downcast_ref::<Literal>()?.value() {
        ScalarValue::Utf8View(text) => text.as_deref(),
        _ => None,
    }
}

fn text_column(expression: &Expression, schema: &Schema) -> Option<usize> {
    let index = expression.downcast_ref::<Column>()?.index();
    (*schema.field(index).data_type() == DataType::Utf8View).then_some(index)
}

impl Check {
    fn negated_if(self, is_negated: bool) -> Self {
        if is_negated {
            Self::Not(Box::new(self))
        } else {
            self
        }
    }

    fn run(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        Ok(match self {
            Self::And(left, right) => and_kleene(&left.run(batch)?, &right.run(batch)?)?,
            Self::Or(left, right) => or_kleene(&left.run(batch)?, &right.run(batch)?)?,
            Self::Not(test) => not(&test.run(batch)?)?,
            Self::Compare(comparison) => comparison
                .evaluate(batch)?
                .into_array(batch.num_rows())?
                .as_boolean()
                .clone(),
            Self::OneOf(column, values) => {
                let column = batch.column(*column).as_string_view();
                let none = BooleanBuffer::new_unset(column.len());
                let any = values
                    .iter()
                    .fold(none, |any, value| &any | &equals(column, value));
                BooleanArray::new(any, column.nulls().cloned())
            }
            Self::Holds(column, pieces) => {
                BooleanArray::from_unary(batch.column(*column).as_string_view(), |text| {
                    let after = |rest: &[u8], piece: &Finder| {
                        Some(piece.find(rest)? + piece.needle().len())
                    };
                    pieces
                        .iter()
                        .try_fold(text.as_bytes(), |rest, piece| {
                            rest.get(after(rest, piece)?..)
                        })
                        .is_some()
                })
            }
        })
    }
}

/// A view holds all of a short text, and the length and first bytes of a long one.
fn equals(column: &StringViewArray, value: &str) -> BooleanBuffer {
    let views = &column.views()[..];
    let wanted = make_view(value.as_bytes(), 0, 0);
    if value.len() <= INLINE {
        return each(views, |view| view == wanted);
    }
    let mut equal = BooleanBufferBuilder::new(views.len());
    let mut known = None;
    equal.append_n(views.len(), false);
    for row in each(views, |view| view as u64 == wanted as u64).set_indices() {
        if known == Some(views[row]) || column.is_valid(row) && column.value(row) == value {
            known = Some(views[row]);
            equal.set_bit(row, true);
        }
    }
    equal.finish()
}

/// Tests 64 views at a time, with no branch.
fn each(views: &[u128], test: impl Fn(u128) -> bool) -> BooleanBuffer {
    let word = |views: &[u128]| {
        views
            .iter()
            .enumerate()
            .fold(0, |word, (bit, &view)| word | u64::from(test(view)) << bit)
    };
    let (whole, rest) = views.as_chunks::<64>();
    let words: Vec<u64> = whole
        .iter()
        .map(|views| word(views))
        .chain([word(rest)])
        .collect();
    BooleanBuffer::new(words.into(), 0, views.len())
}

impl PhysicalExpr for Kernel {
    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        Ok(ColumnarValue::Array(Arc::new(self.test.run(batch)?)))
    }

    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, schema: &Schema) -> Result<bool> {
        self.original.nullable(schema)
    }

    fn children(&self) -> Vec<&Expression> {
        vec![&self.original]
    }

    /// The test was made for the old child, so a new one stands alone.
    fn with_new_children(self: Arc<Self>, children: Vec<Expression>) -> Result<Expression> {
        Ok(children[0].clone())
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "({})",
            datafusion::physical_expr_common::physical_expr::fmt_sql(&*self.original)
        )
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kernel({})", self.original)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.original.eq(&other.original)
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.original.hash(state);
    }
}
