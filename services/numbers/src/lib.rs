//! Detects numbers that would lose precision when they are parsed.
//!
//! A number is held as a 64-bit integer or as a double, which has about 16 digits.

/// The phrase that error messages use for a number that would lose precision.
pub const TOO_LONG: &str = "has too many digits to be kept exactly";

/// Below this, a double is exact to six decimal places, and the rest of a fraction may be rounded.
const EXACT_BELOW: f64 = 1e9;
/// A shorter number, written without an exponent, always fits.
const SHORTEST_AT_RISK: usize = 16;

/// Returns the byte offset of the first number in this valid JSON that parsing would round.
pub fn rounded_number(json: &str) -> Option<usize> {
    let bytes = json.as_bytes();
    let mut at = 0;
    while let Some(byte) = bytes.get(at) {
        match byte {
            b'"' => at = end_of_string(bytes, at)?,
            b'-' | b'0'..=b'9' => {
                let is_part = |byte: &&u8| byte.is_ascii_digit() || b"+-.eE".contains(byte);
                let length = bytes[at..].iter().take_while(is_part).count();
                if is_rounded(&json[at..at + length]) {
                    return Some(at);
                }
                at += length - 1;
            }
            _ => {}
        }
        at += 1;
    }
    None
}

/// Returns the offset of the quote that closes the string which opens at `at`.
fn end_of_string(json: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += 1 + memchr::memchr2(b'"', b'\\', json.get(at + 1..)?)?;
        if json[at] == b'"' {
            return Some(at);
        }
        at += 1;
    }
}

/// Whether parsing would round this number, which has a decimal point and no grouping.
pub fn is_rounded(number: &str) -> bool {
    if number.len() < SHORTEST_AT_RISK {
        return false;
    }
    let Ok(real) = number.parse::<f64>() else { return false };
    if !number.contains(['.', 'e', 'E']) {
        return number.parse::<i64>().is_err() && number.parse::<u64>().is_err();
    }
    // Programs print a double with the fewest digits that identify it, or with a fixed count.
    let written = significant_digits(number);
    let as_long = format!("{real:.*e}", written.len().clamp(1, 400) - 1);
    real.abs() >= EXACT_BELOW
        && written != significant_digits(&format!("{real:e}"))
        && written != significant_digits(&as_long)
}

/// Returns the digits of a number's mantissa, without the zeros at either end.
pub fn significant_digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or(number);
    let digits: String = mantissa.chars().filter(char::is_ascii_digit).collect();
    digits.trim_matches('0').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_number_that_would_change_is_found() {
        for (json, found) in [
            ("[1, 89490200001234567891]", Some(4)),
            ("-9223372036854775809", Some(0)),
            ("100000000000000000000", Some(0)),
            ("9007199254740993.0", Some(0)),
            ("12345678901234567.89", Some(0)),
            ("8.9490200001234567891e19", Some(0)),
            (r#"["\\", 89490200001234567891]"#, Some(7)),
            (r#"["\" 89490200001234567891 泵"]"#, None),
            ("[18446744073709551615, -9223372036854775808]", None),
            ("[6.02214076e23, 1.7976931348623157e308, 1773446400.123456]", None),
            ("[1.773446400123456001e+09, 0.3333333333333333333333333333]", None),
            ("12345678901234.500000", None),
        ] {
            assert_eq!(rounded_number(json), found, "{json}");
        }
    }
}
