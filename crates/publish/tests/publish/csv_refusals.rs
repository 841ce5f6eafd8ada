//! Files that could be misread. Each refusal names the place, the cause and the flag.

use enclave_query_publish::{CsvOptions, PublishOptions, parse_type};

use crate::desk::{Desk, appending, assert_refused};

#[test]
fn a_file_in_doubt_is_refused_and_nothing_is_written() {
    let cases: &[(&[u8], &[&str])] = &[
        (
            b"id,day\n1,01/02/2024\n",
            &["line 2", "\"01/02/2024\"", "--date-format"],
        ),
        (
            b"id,day\n1,13/02/2024\n2,02/13/2024\n",
            &["line 3", "not spelled like \"13/02/2024\""],
        ),
        (
            b"id,day\n1,31/01/24\n",
            &["line 2", "two digits", "--date-format"],
        ),
        (b"id;n\n1;1.234\n", &["line 2", "\"1.234\"", "--decimal"]),
        (b"id,n\n1,\"1,234\"\n", &["line 2", "--decimal"]),
        (
            b"price,sizes\n1.250,\"1,2\"\n",
            &["line 2", "\"1.250\"", "--decimal"],
        ),
        (b"price\n1.250\n", &["line 2", "\"1.250\"", "--decimal"]),
        (
            b"id;n\n1;1.5\n2;2,5\n",
            &["line 3", "not spelled like \"1.5\""],
        ),
        (
            b"id,n\n1,5\n2,6\n3,oops\n",
            &["line 4", "\"oops\"", "--null oops", "--type n=text"],
        ),
        (
            b"id,day\r\n\r\n1,2024-02-28\r\n2,2024-02-29\r\n3,2024-02-30\r\n",
            &["line 5", "\"2024-02-30\""],
        ),
        (b"id,n\n1,$5.00\n", &["line 2", "--type 'n=decimal(18,2)'"]),
        (
            b"id,at\n1,2024-01-01 10:00Z\n2,2024-01-01 10:00\n",
            &["line 3", "time zone"],
        ),
        (
            b"id,n\n1,5\n2,6\nTotal,11\n",
            &["line 4", "--skip-last-rows 1"],
        ),
        (
            b"id,a,b\n1,x,y\n2,x,y\n3,x\n",
            &["line 4", "2 of the 3 fields", "--pad-short-rows"],
        ),
        (
            b"id,a\n1,x\n2,\"two\nlines\"\n3,x,y\n",
            &["line 5", "3 fields"],
        ),
        (b"id,a\n1,\"x\n2,y\n", &["line 2", "never closed"]),
        (
            b"id,a\n1,\"x\n2,y\n3,\"z\"\n",
            &["line 2", "text follows a closing quote"],
        ),
        (b"id,a\n1,x\nid,a\n2,y\n", &["line 3", "header comes again"]),
        (b"id,name\n1,Zo\xeb\n", &["line 2", "--encoding"]),
        (
            b"1,Ada\n2,Lin\n",
            &["line 1", "looks like data", "--columns"],
        ),
        (
            b"amount\n1,5\n2,5\n",
            &["line 2", "looks like data", "--delimiter"],
        ),
        (b"name\nDoe, John\nRoe, Jane\n", &["line 2", "--skip-rows"]),
        (b"a,b;c\nd,e;f\n", &["--delimiter"]),
        (b"a,b,a\n1,2,3\n", &["two columns named \"a\"", "--columns"]),
        (b"\n\n", &["empty"]),
    ];
    let desk = Desk::new();
    for (text, reasons) in cases {
        println!("{}", text.escape_ascii());
        assert_refused(desk.publish_csv(text, &PublishOptions::default()), reasons);
    }
    assert_eq!(desk.publisher.owner().catalog().tables().unwrap(), []);
    assert_eq!(desk.files_in_storage(), 0);
}

#[test]
fn an_append_that_would_lose_something_is_refused() {
    let desk = Desk::new();
    desk.publish_csv(
        "id,paid,day\n1,2.50,2024-01-31\n",
        &PublishOptions::default(),
    )
    .unwrap();
    let before = desk.shown();
    let cases = [
        ("2,2.505,2024-01-31", "without rounding"),
        ("007,2.50,2024-01-31", "as it is written"),
        ("9223372036854775808,2.50,2024-01-31", "is not bigint"),
        ("2,12345678901234567.00,2024-01-31", "is not decimal(18,2)"),
        ("2,free,2024-01-31", "\"free\" in the column \"paid\""),
        ("2,2.50,2024-01-31 10:00", "without rounding"),
    ];
    for (row, reason) in cases {
        assert_refused(
            desk.publish_csv(format!("id,paid,day\n{row}\n"), &appending()),
            &["line 2", reason],
        );
    }
    assert_eq!((desk.shown(), desk.files_in_storage()), (before, 2));
    desk.publish_csv("id,paid,day\n2,2.500,2024-01-31 00:00\n", &appending())
        .unwrap();
    assert_eq!(desk.shown()[2], "2|2.50|2024-01-31");
}

#[test]
fn a_row_without_end_is_refused_at_the_limit() {
    let text = format!("id,a\n1,\"{}", "x".repeat(17 << 20));
    assert_refused(
        Desk::new().publish_csv(text, &PublishOptions::default()),
        &["line 2", "16 MiB"],
    );
}

#[test]
fn what_is_taken_on_a_guess_or_left_out_gets_a_warning() {
    let cases = [
        ("Report\nid,n\n1,2\n", "line 2: took this for the header"),
        (
            "n\n1\n\"\"\n2\n\n",
            "rows with no value are left out, and it has 1",
        ),
        (
            "price;version\n1.250;2.1\n",
            "\"1.250\" in the column \"price\" is read with a decimal point",
        ),
        (
            "from,to\n01/02/2024,01/31/2024\n",
            "is read with the month first",
        ),
        ("id,day\n1,01.02.2024\n", "is read with the day first"),
        ("id,n\n1,2.50\n2,NaN\n", "makes it double"),
        ("id,n\n1,2.50\n2,NA\n", "taken as null"),
        ("id,country\n1,DE\n2,NA\n", "kept as text"),
        ("id,n\n1,2.50\n2,free\n", "makes it text"),
    ];
    for (text, warning) in cases {
        let desk = Desk::new();
        desk.publish_csv("id,n\n1,2.50\n\n2,3\n", &PublishOptions::default())
            .unwrap();
        assert_eq!(desk.notices(), "");
        desk.publish_csv(text, &PublishOptions::default()).unwrap();
        assert!(desk.notices().contains(warning), "{}", desk.notices());
    }
}

#[test]
fn a_flag_that_would_lose_a_part_of_a_value_is_refused() {
    let desk = Desk::new();
    let publish = |cell: &str, format: &str| {
        let csv = CsvOptions {
            date_format: Some(format.to_owned()),
            ..Default::default()
        };
        desk.publish_csv(
            format!("id,at\n1,01/02/2024 {cell}\n"),
            &PublishOptions {
                csv,
                ..Default::default()
            },
        )
    };
    assert_refused(
        publish("10:30", "%d/%m/%Y %I:%M"),
        &["--date-format", "%I:%M %p"],
    );
    assert_refused(publish("10", "%d/%m/%Y %H"), &["--date-format", "%H:%M"]);
    assert_refused(
        publish("10:30 EST", "%d/%m/%Y %H:%M %Z"),
        &["--date-format", "%z"],
    );
    for (cell, format) in [
        ("10:30 PM", "%d/%m/%Y %I:%M %p"),
        ("22:30:00", "%d/%m/%Y %T"),
        ("22:30", "%d/%m/%Y"),
    ] {
        publish(cell, format).unwrap();
        assert_eq!(desk.shown()[1], "1|2024-02-01T22:30:00");
    }

    let real = PublishOptions {
        types: vec![("x".to_owned(), parse_type("real").unwrap())],
        ..Default::default()
    };
    assert_refused(
        desk.publish_csv("x\n1e39\n", &real),
        &["line 2", "is not real"],
    );
    desk.publish_csv("x\n1e38\n", &real).unwrap();
}
