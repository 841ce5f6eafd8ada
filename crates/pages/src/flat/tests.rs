//! Our own reader gives back what the Parquet writer was given.

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::basic::Encoding;
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder, WriterVersion};
use parquet::file::reader::{FileReader, SerializedFileReader};

use crate::Packed;
use crate::flat::{self, Flat};

const ROWS: usize = 3000;
const BATCH: usize = 700;

/// Numbers of `bits` bits, with runs and with a stretch of few values.
fn column(kind: &DataType, bits: u32, nulls: &dyn Fn(usize) -> bool) -> ArrayRef {
    let number = |row: usize| {
        let seed = if row < 900 { row / 40 % 7 } else { row };
        (seed as i64)
            .wrapping_mul(0x5851_f42d_4c95_7f2d)
            .rotate_left(17)
            .wrapping_mul(0x2545_f491)
            >> (64 - bits)
    };
    let numbers: Int64Array = (0..ROWS)
        .map(|row| (!nulls(row)).then(|| number(row)))
        .collect();
    let through = if *kind == DataType::Date32 {
        DataType::Int32
    } else {
        kind.clone()
    };
    cast(&cast(&numbers, &through).unwrap(), kind).unwrap()
}

fn tests_integers(packed: &Packed, values: &ArrayRef, some: &UInt32Array) {
    let is_integer = matches!(
        values.data_type(),
        DataType::Int32 | DataType::Int64 | DataType::Date32
    );
    let test = |number: i64| number % 3 == 0;
    for (rows, values) in [
        (None, values.clone()),
        (Some(&some.values()[..]), take(values, some, None).unwrap()),
    ] {
        let expected = is_integer.then(|| {
            let values = cast(&values, &DataType::Int64).unwrap();
            let values = values.as_primitive::<Int64Type>().iter();
            values.map(|value| value.is_some_and(test)).collect()
        });
        assert_eq!(packed.test_integers(rows, test), expected);
    }
}

/// Returns whether our reader takes the column.
fn comes_back(column: &ArrayRef, properties: WriterPropertiesBuilder) -> bool {
    let batch = RecordBatch::try_from_iter([("c", column.clone())]).unwrap();
    let properties = properties
        .set_data_page_row_count_limit(300)
        .set_write_batch_size(150)
        .build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    let file = SerializedFileReader::new(Bytes::from(writer.into_inner().unwrap())).unwrap();
    let chunk = file.metadata().row_group(0).column(0);
    if !flat::reads(chunk, column.data_type()) {
        return false;
    }
    let pages = file
        .get_row_group(0)
        .unwrap()
        .get_column_page_reader(0)
        .unwrap();
    let mut reader = Flat::new(pages, chunk, column.data_type().clone());
    for start in (0..ROWS).step_by(BATCH) {
        let expected = column.slice(start, BATCH.min(ROWS - start));
        let some = UInt32Array::from_iter_values((1..expected.len() as u32).step_by(3));
        let packed = reader.next(expected.len()).unwrap();
        for packed in [packed.narrowed(), packed] {
            assert_eq!(&packed.unpack(None).unwrap(), &expected);
            tests_integers(&packed, &expected, &some);
            assert_eq!(
                &packed.unpack(Some(&some)).unwrap(),
                &take(&expected, &some, None).unwrap()
            );
        }
    }
    assert!(reader.next(1).is_err());
    true
}

#[test]
fn every_type_comes_back_from_every_encoding() {
    use DataType::{Date32, Decimal128, Float64, Int8, Int16, Int32, Int64, Timestamp, Utf8View};
    let kinds = [
        (Int8, 8),
        (Int16, 16),
        (Int32, 32),
        (Date32, 9),
        (Decimal128(9, 2), 20),
        (Int64, 64),
        (Int64, 33),
        (Timestamp(TimeUnit::Second, None), 40),
        (Decimal128(18, 2), 50),
        (Float64, 64),
        (Utf8View, 3),
        (Utf8View, 64),
    ];
    let nulls: [&dyn Fn(usize) -> bool; 4] = [
        &|_| false,
        &|row| row % 5 == 0 || row % 1500 < 650,
        &|row| row * row % 1009 < 40,
        &|_| true,
    ];
    for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
        let base = || WriterProperties::builder().set_writer_version(version);
        for ((kind, bits), nulls) in kinds
            .iter()
            .flat_map(|kind| nulls.map(|nulls| (kind, nulls)))
        {
            let column = column(kind, *bits, nulls);
            assert!(comes_back(&column, base()), "{kind}");
            let packs = !matches!(kind, Float64 | Utf8View);
            for encoding in [Encoding::PLAIN]
                .into_iter()
                .chain(packs.then_some(Encoding::DELTA_BINARY_PACKED))
            {
                let other = || base().set_encoding(encoding);
                assert_eq!(
                    comes_back(&column, other().set_dictionary_enabled(false)),
                    *kind != Utf8View
                );
                assert!(
                    comes_back(&column, other().set_dictionary_page_size_limit(400))
                        || *kind == Utf8View
                );
            }
        }
    }
}

#[test]
fn other_columns_are_left_to_the_parquet_reader() {
    for kind in [
        DataType::UInt32,
        DataType::UInt16,
        DataType::Float32,
        DataType::Decimal128(30, 2),
    ] {
        assert!(
            !comes_back(&column(&kind, 7, &|_| false), WriterProperties::builder()),
            "{kind}"
        );
    }
    let split = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_encoding(Encoding::BYTE_STREAM_SPLIT);
    assert!(!comes_back(&column(&DataType::Int64, 7, &|_| false), split));
}
