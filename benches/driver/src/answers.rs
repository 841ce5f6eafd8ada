//! Compares answers: text, keys and counts exactly, and other numbers within 0.01 or one part in a
//! million.

use anyhow::{Context, Result, ensure};

pub(crate) type Rows = Vec<Vec<String>>;

/// Checks an answer at scale factor 1 against the specification's.
pub(crate) fn check_reference(query: usize, actual: &Rows) -> Result<()> {
    let text = tpchgen::q_and_a::answers_sf1::answer(query as i32).context("no such query")?;
    let lines = text.lines().filter(|line| !line.trim().is_empty()).skip(1);
    let mut actual = actual.clone();
    if query == 11 {
        // In the copy that `tpchgen` has, each of this answer's keys lacks its last two digits.
        actual
            .iter_mut()
            .flat_map(|row| row.first_mut())
            .for_each(|key| key.truncate(key.len().saturating_sub(2)));
    }
    check(
        &actual,
        &lines
            .map(|line| line.split('|').map(str::to_owned).collect())
            .collect(),
    )
}

pub(crate) fn check(actual: &Rows, expected: &Rows) -> Result<()> {
    ensure!(
        actual.len() == expected.len(),
        "{} rows, not {}",
        actual.len(),
        expected.len()
    );
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        let is_same = actual.len() == expected.len()
            && actual
                .iter()
                .zip(expected)
                .all(|(a, b)| agree(a.trim(), b.trim()));
        ensure!(is_same, "row {} is {actual:?}, not {expected:?}", index + 1);
    }
    Ok(())
}

/// The reference pads its cells with spaces, so those are trimmed from both. A key or a count has
/// no decimal point.
fn agree(actual: &str, expected: &str) -> bool {
    match (actual.parse::<f64>(), expected.parse::<f64>()) {
        (Ok(a), Ok(b)) if actual.contains('.') || expected.contains('.') => {
            (a - b).abs() <= (b.abs() * 1e-6).max(0.01)
        }
        _ => actual == expected,
    }
}

#[cfg(test)]
mod tests {
    use super::agree;

    #[test]
    fn only_measures_have_a_tolerance() {
        assert!(agree("25.522005", "25.52") && agree("56586554400.73", "56586554900.00"));
        assert!(!agree("25.54", "25.52") && !agree("56586554400.73", "56586654400.73"));
        assert!(!agree("1478493", "1478494") && !agree("FRANCE", "France"));
    }
}
