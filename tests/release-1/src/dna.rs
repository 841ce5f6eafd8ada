//! Matches DNA reads against a reference, with a user-defined function.
//!
//! It needs a table `reads` with the text columns `sample` and `bases`. It prints how many of each
//! sample's reads match, so the host sees those counts. The reads themselves never leave the
//! enclave.

use std::sync::Arc;

use enclave_query::arrow::array::{AsArray, UInt32Array};
use enclave_query::arrow::datatypes::DataType;
use enclave_query::arrow::util::pretty::print_batches;
use enclave_query::datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use enclave_query::{Engine, Result};

/// A made-up sequence. It is part of the image, so the measurement that an owner approves covers
/// it.
const REFERENCE: &[u8] =
    b"ACGTTGCAAGGCTTAACCGGATCGATTACAGGCATCCGTAAGTCTGACCTGAGGATTCACGTAGCTAGGCATTCGGAACT";

const QUERY: &str = "
    SELECT sample, count(*) AS reads, count(*) FILTER (WHERE mismatches(bases) <= $tolerance) AS matched
    FROM reads GROUP BY sample ORDER BY sample";

pub(crate) fn main() -> Result<()> {
    let body = Arc::new(|arguments: &[ColumnarValue]| {
        let reads = ColumnarValue::values_to_arrays(arguments)?;
        let distances: UInt32Array = reads[0]
            .as_string_view()
            .iter()
            .map(|read| mismatches(read?.as_bytes()))
            .collect();
        Ok(ColumnarValue::Array(Arc::new(distances)))
    });
    let function = create_udf(
        "mismatches",
        vec![DataType::Utf8View],
        DataType::UInt32,
        Volatility::Immutable,
        body,
    );

    let engine = Engine::builder().scalar_function(function).build()?;
    let (batches, _) = engine.block_on(engine.query(QUERY).bind("tolerance", 1_u32).collect())?;
    Ok(print_batches(&batches)?)
}

/// The fewest bases in which the read differs from any stretch of the reference, on either strand.
fn mismatches(read: &[u8]) -> Option<u32> {
    let forward = read.to_ascii_uppercase();
    let reverse: Vec<u8> = forward.iter().rev().map(|&base| complement(base)).collect();
    let distance = |strand: &[u8], stretch: &[u8]| {
        strand.iter().zip(stretch).filter(|(a, b)| a != b).count() as u32
    };
    let stretches = (!read.is_empty()).then(|| REFERENCE.windows(read.len()))?;
    stretches
        .map(|stretch| distance(&forward, stretch).min(distance(&reverse, stretch)))
        .min()
}

fn complement(base: u8) -> u8 {
    match base {
        b'A' => b'T',
        b'T' => b'A',
        b'C' => b'G',
        b'G' => b'C',
        unknown => unknown,
    }
}
