//! Files that give the clean file's table, or that keep what a careless reader would lose.

use enclave_query_publish::{CsvOptions, DecimalMark, PublishOptions, parse_type};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::desk::{Desk, appending};

const CLEAN: &str = "id,zip,name,amount,day\n1,01234,Zoë,1234.50,2024-01-31\n2,99999,Lin,-7.25,2024-02-01\n3,,Ada,,\n";
const TABLE: [&str; 4] = [
    "id bigint|zip text|name text|amount decimal(18,2)|day date",
    "1|01234|Zoë|1234.50|2024-01-31",
    "2|99999|Lin|-7.25|2024-02-01",
    "3|null|Ada|null|null",
];

fn shown(text: impl AsRef<[u8]>, csv: CsvOptions) -> Vec<String> {
    let desk = Desk::new();
    desk.publish_csv(
        text,
        &PublishOptions {
            csv,
            ..PublishOptions::default()
        },
    )
    .unwrap();
    desk.shown()
}

#[test]
fn files_as_people_save_them_give_the_clean_table() {
    let semicolons = CLEAN.replace(',', ";");
    let dates = |first, second| {
        CLEAN
            .replace("2024-01-31", first)
            .replace("2024-02-01", second)
    };
    let quote_all = |line: &str| format!("\"{}\"\n", line.replace(',', "\",\""));
    let variants = [
        CLEAN.to_owned(),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', "|"),
        CLEAN.replace(',', ", "),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace('\n', "\n\n,,,,\n"),
        CLEAN.lines().map(quote_all).collect(),
        CLEAN.replace("1234.50", "\"1,234.50\""),
        CLEAN.replace("-7.25", "\u{2212}7.25"),
        CLEAN.replace("Ada,,", "Ada,NA,NULL"),
        CLEAN
            .replace("1234.50", "1.2345E+03")
            .replace("-7.25", "-725e-2"),
        format!("Staff, by id\n\n{CLEAN}"),
        format!("Staff report,,,,\r\nExported,2024-03-01,,,\r\n{CLEAN}"),
        format!("sep=;\n{semicolons}"),
        format!("Staff, by id\n{}", semicolons.replace('.', ",")),
        semicolons.replace('.', ",").replace("1234,50", "1.234,50"),
        semicolons
            .replace('.', ",")
            .replace("1234,50", "1\u{a0}234,50"),
        semicolons.replace("1234.50", "1'234.50"),
        dates("31/01/2024", "01/02/2024"),
        dates("1/31/2024", "2/1/2024"),
        dates("31.01.2024", "1.2.2024"),
        dates("01.31.2024", "02.01.2024"),
        dates("2024/01/31", "2024/2/1"),
        dates("31-Jan-2024", "1 February 2024"),
        dates("\"Jan 31, 2024\"", "\"February 1, 2024\""),
    ];
    for text in variants {
        assert_eq!(shown(&text, CsvOptions::default()), TABLE, "{text:?}");
    }
    let utf16: Vec<_> = format!("\u{feff}{CLEAN}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(shown(utf16, CsvOptions::default()), TABLE);
}

#[test]
fn each_flag_settles_its_doubt() {
    let (header, rows) = CLEAN.split_once('\n').unwrap();
    let latin: Vec<_> = CLEAN.chars().map(|letter| letter as u8).collect();
    assert_eq!(
        shown(
            latin,
            CsvOptions {
                encoding: Some("windows-1252".into()),
                ..Default::default()
            }
        ),
        TABLE
    );
    let columns = header.split(',').map(String::from).collect();
    let cases = [
        (
            rows.to_owned(),
            CsvOptions {
                columns,
                ..Default::default()
            },
        ),
        (
            format!("\"a,b,c,d,e\n{CLEAN}"),
            CsvOptions {
                skip_rows: Some(1),
                ..Default::default()
            },
        ),
        (
            format!("{CLEAN}Total,,,1227.25,\n"),
            CsvOptions {
                skip_last_rows: Some(1),
                ..Default::default()
            },
        ),
        (
            CLEAN.replace("Ada,,", "Ada"),
            CsvOptions {
                pad_short_rows: true,
                ..Default::default()
            },
        ),
        (
            CLEAN.replace("3,,Ada,,", "3,?,Ada,?,?"),
            CsvOptions {
                nulls: vec!["?".into()],
                ..Default::default()
            },
        ),
        (
            CLEAN.replace(',', "~"),
            CsvOptions {
                delimiter: Some(b'~'),
                ..Default::default()
            },
        ),
        (
            CLEAN
                .replace("2024-01-31", "31/01/24")
                .replace("2024-02-01", "01/02/24"),
            CsvOptions {
                date_format: Some("%d/%m/%y".into()),
                ..Default::default()
            },
        ),
        (
            CLEAN
                .replace("2024-01-31", "20240131")
                .replace("2024-02-01", "20240201"),
            CsvOptions {
                date_format: Some("%Y%m%d".into()),
                ..Default::default()
            },
        ),
    ];
    for (text, options) in cases {
        assert_eq!(shown(&text, options), TABLE, "{text:?}");
    }
    for (mark, value) in [(DecimalMark::Point, "1.234"), (DecimalMark::Comma, "1234")] {
        assert_eq!(
            shown(
                "a;b\n1.234;x\n",
                CsvOptions {
                    decimal: Some(mark),
                    ..Default::default()
                }
            )[1],
            format!("{value}|x")
        );
    }
}

#[test]
fn each_column_gets_the_type_that_keeps_its_values() {
    let cases = [
        ("1|007", "text", "1|007"),
        ("+4930123456|+4940123456", "text", "+4930123456|+4940123456"),
        ("12E3|4E5", "text", "12E3|4E5"),
        ("1e3|25", "bigint", "1000|25"),
        (
            "123.456000000000003|0.100000000000000",
            "double",
            "123.456|0.1",
        ),
        ("1.2.10|1.3.11", "text", "1.2.10|1.3.11"),
        (
            "192.168.100.101|192.168.100.102",
            "text",
            "192.168.100.101|192.168.100.102",
        ),
        ("1.200.100.101|1.999.000", "bigint", "1200100101|1999000"),
        ("NA|DE", "text", "NA|DE"),
        (
            "9223372036854775807|-9223372036854775808",
            "bigint",
            "9223372036854775807|-9223372036854775808",
        ),
        (
            "9223372036854775808|1",
            "decimal(38,0)",
            "9223372036854775808|1",
        ),
        (
            "90071992547409.93|0.1",
            "decimal(18,2)",
            "90071992547409.93|0.10",
        ),
        ("1|0.125", "decimal(18,3)", "1.000|0.125"),
        (
            "1.000000000000000001|2",
            "decimal(38,18)",
            "1.000000000000000001|2.000000000000000000",
        ),
        (
            "0.30000000000000004|1.5e-3",
            "double",
            "0.30000000000000004|0.0015",
        ),
        ("NaN|1.5", "double", "NaN|1.5"),
        ("1e-05|1.5E+3", "decimal(18,5)", "0.00001|1500.00000"),
        ("6.02e23|1", "double", "6.02e23|1.0"),
        ("TRUE|false", "boolean", "true|false"),
        (
            "2024-01-31 13:05|2024-02-01",
            "timestamp",
            "2024-01-31T13:05:00|2024-02-01T00:00:00",
        ),
        (
            "1/31/2024 12:05 AM|2/1/2024 12:05:01 PM",
            "timestamp",
            "2024-01-31T00:05:00|2024-02-01T12:05:01",
        ),
        (
            "2024-01-31T13:05:00-01:30|2024-01-31T00:00:00.25Z",
            "timestamptz",
            "2024-01-31T14:35:00Z|2024-01-31T00:00:00.250Z",
        ),
        (
            "2024-01-31 00:00:00.123456789|",
            "Timestamp(ns)",
            "2024-01-31T00:00:00.123456789|null",
        ),
        ("1.2.2024|3.4.2024", "date", "2024-02-01|2024-04-03"),
        ("9999-12-31|0001-01-01", "date", "9999-12-31|0001-01-01"),
    ];
    for (cells, data_type, values) in cases {
        let rows = shown(
            format!("id,x\n1,{}\n", cells.replace('|', "\n2,")),
            CsvOptions::default(),
        );
        assert_eq!(rows[0], format!("id bigint|x {data_type}"), "{cells}");
        assert_eq!([&rows[1][2..], &rows[2][2..]].join("|"), values);
    }
}

#[test]
fn the_last_of_many_rows_counts_in_the_choice_of_type() {
    let rows: String = (0..70_000).map(|row| format!("{row},{row}\n")).collect();
    let table = shown(
        format!("code,amount\n{rows}007,0.5\n"),
        CsvOptions::default(),
    );
    assert_eq!(
        [&table[0], &table[2], &table[70_001]],
        ["code text|amount decimal(18,1)", "1|1.0", "007|0.5"]
    );
}

#[test]
fn one_column_or_file_settles_the_spelling_of_another() {
    assert_eq!(
        shown("a;b\n1.234;0,5\n", CsvOptions::default())[1],
        "1234|0.5"
    );
    assert_eq!(
        shown("a,b\n01.02.2024,01.31.2024\n", CsvOptions::default())[1],
        "2024-01-02|2024-01-31"
    );
    assert_eq!(
        shown("ms,ip\n1.250,192.168.100.101\n", CsvOptions::default())[1],
        "1.250|192.168.100.101"
    );
    let desk = Desk::new();
    desk.write("in/a.csv", "id,day\n1,01/02/2024\n");
    desk.write("in/b.csv", "day,id\n01/13/2024,2\n");
    desk.publish(&["in"], &PublishOptions::default()).unwrap();
    assert_eq!(
        desk.shown(),
        ["id bigint|day date", "1|2024-01-02", "2|2024-01-13"]
    );
}

#[test]
fn named_types_override_and_an_append_keeps_the_tables() {
    let desk = Desk::new();
    let types = [
        ("id", "text"),
        ("zip", "int"),
        ("paid", "decimal(8,2)"),
        ("at", "time"),
    ];
    let types = types
        .map(|(name, data_type)| (name.to_owned(), parse_type(data_type).unwrap()))
        .into();
    desk.publish_csv(
        "id,zip,paid,at\n1,007,\"($1,200.5)\",9:30\n",
        &PublishOptions {
            types,
            ..Default::default()
        },
    )
    .unwrap();
    desk.publish_csv("id,zip,paid,at\n2,8,3,23:59:59\n", &appending())
        .unwrap();
    assert_eq!(
        desk.shown(),
        [
            "id text|zip int|paid decimal(8,2)|at time",
            "1|7|-1200.50|09:30:00",
            "2|8|3.00|23:59:59"
        ]
    );
}

#[test]
fn unnamed_and_empty_columns_and_tables_are_kept() {
    assert_eq!(
        shown(",a\n0,x\n", CsvOptions::default()),
        ["column_1 bigint|a text", "0|x"]
    );
    assert_eq!(
        shown("a,b,c\n1,,\n", CsvOptions::default()),
        ["a bigint|b text|c text", "1|null|null"]
    );
    assert_eq!(shown("a,b\n", CsvOptions::default()), ["a text|b text"]);
    assert_eq!(
        shown("name\nAda\n\"Doe, J\"\n", CsvOptions::default()),
        ["name text", "Ada", "Doe, J"]
    );
}

proptest! {
    #![proptest_config(Config { cases: 40, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_quoted_text_comes_back_as_it_was(
        texts in prop::collection::vec("x[a,;\t|\"' \r\n\\\\é名]{0,12}", 1..8),
        delimiter in "[,;\t|]",
        ending in "\n|\r\n",
    ) {
        let row = |(id, text): (usize, &String)| format!("{id}{delimiter}\"{}\"{ending}", text.replace('"', "\"\""));
        let file = format!("id{delimiter}text{ending}{}", texts.iter().enumerate().map(row).collect::<String>());
        let expected: Vec<_> = texts.iter().enumerate().map(|(id, text)| format!("{id}|{text}")).collect();
        prop_assert_eq!(&shown(file, CsvOptions::default())[1..], expected);
    }
}
