//! The 22 queries, from the templates in `tpchgen`, with the specification's validation parameters.

use tpchgen::q_and_a::queries;

/// The queries' numbers.
pub const NUMBERS: std::ops::RangeInclusive<usize> = 1..=22;

/// Each query's parameters, and the number of rows that it asks for.
const PARAMETERS: [(&[&str], Option<u32>); 22] = [
    (&["90"], None),
    (&["15", "BRASS", "EUROPE"], Some(100)),
    (&["BUILDING", "1995-03-15"], Some(10)),
    (&["1993-07-01"], None),
    (&["ASIA", "1994-01-01"], None),
    (&["1994-01-01", "0.06", "24"], None),
    (&["FRANCE", "GERMANY"], None),
    (&["BRAZIL", "AMERICA", "ECONOMY ANODIZED STEEL"], None),
    (&["green"], None),
    (&["1993-10-01"], Some(20)),
    (&["GERMANY"], None),
    (&["MAIL", "SHIP", "1994-01-01"], None),
    (&["special", "requests"], None),
    (&["1995-09-01"], None),
    (&["1996-01-01"], None),
    (
        &[
            "Brand#45",
            "MEDIUM POLISHED",
            "49",
            "14",
            "23",
            "45",
            "19",
            "3",
            "36",
            "9",
        ],
        None,
    ),
    (&["Brand#23", "MED BOX"], None),
    (&["300"], Some(100)),
    (&["Brand#12", "Brand#23", "Brand#34", "1", "10", "20"], None),
    (&["forest", "1994-01-01", "CANADA"], None),
    (&["SAUDI ARABIA"], Some(100)),
    (&["13", "31", "23", "29", "30", "18", "17"], None),
];

/// The text of a query, for data of this scale factor.
pub fn sql(number: usize, scale: f64) -> Option<String> {
    let (parameters, limit) = PARAMETERS.get(number.checked_sub(1)?)?;
    let mut sql = queries::query(number as i32)?
        .trim()
        .trim_end_matches(';')
        .replace("day (3)", "day");
    // From the last, so that `:1` does not take a part of `:10`.
    for (index, value) in parameters.iter().enumerate().rev() {
        sql = sql.replace(&format!(":{}", index + 1), value);
    }
    match number {
        11 => sql = sql.replace(":2", &format!("{:.10}", 0.0001 / scale)),
        15 => {
            let mut statements = sql.split(';');
            let view = statements.next()?.replace("create view", "with");
            let select = statements.next()?;
            sql = format!("{}){select}", view.replacen(") as", ") as (", 1))
                .replace("revenue:s", "revenue");
        }
        _ => {}
    }
    Some(
        sql + &limit
            .map(|rows| format!("\nlimit {rows}"))
            .unwrap_or_default(),
    )
}
