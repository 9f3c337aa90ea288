//! The `traceparent` header of W3C Trace Context.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The length of a header of version 00. A later version may add fields after that.
const LENGTH: usize = 55;

/// Identifies a span within a trace, and says whether the trace is sampled.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TraceParent {
    pub trace_id: TraceId,
    pub span_id: u64,
    pub is_sampled: bool,
}

/// The id of a trace, which is displayed as 32 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TraceId(pub u128);

impl TraceParent {
    /// Parses a header. Returns `None` if it is malformed, since the standard says to ignore it
    /// then.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let (known, more) = text.trim_ascii().split_at_checked(LENGTH)?;
        let mut fields = known.split(|byte| *byte == b'-');
        let mut field = |digits| parse_hex(fields.next().filter(|field| field.len() == digits)?);
        let version = field(2)?;
        let trace_id = field(32)?;
        let span_id = field(16)?;
        let flags = field(2)?;
        let ends_well = more.is_empty() || (version > 0 && more[0] == b'-');
        (ends_well && version != 0xff && trace_id != 0 && span_id != 0).then_some(Self {
            trace_id: TraceId(trace_id),
            span_id: span_id as u64,
            is_sampled: flags & 1 == 1,
        })
    }
}

/// Reads lower-case hexadecimal digits, which are all that the standard allows.
pub fn parse_hex(digits: &[u8]) -> Option<u128> {
    digits.iter().try_fold(0, |number: u128, digit| {
        let value = match digit {
            b'0'..=b'9' => digit - b'0',
            b'a'..=b'f' => digit - b'a' + 10,
            _ => return None,
        };
        Some(number << 4 | u128::from(value))
    })
}

impl From<TraceParent> for String {
    /// Formats the header by hand, since every task has one and `format!` takes several times as
    /// long.
    fn from(TraceParent { trace_id, span_id, is_sampled }: TraceParent) -> Self {
        let mut text = String::with_capacity(LENGTH);
        text.push_str("00");
        let fields: [&[u8]; 3] =
            [&trace_id.0.to_be_bytes(), &span_id.to_be_bytes(), &[is_sampled.into()]];
        for field in fields {
            text.push('-');
            let digits = field.iter().flat_map(|byte| [byte >> 4, byte & 15]);
            text.extend(digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])));
        }
        text
    }
}

impl TryFrom<String> for TraceParent {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(text.as_bytes()).ok_or("it is not a W3C traceparent")
    }
}

impl fmt::Display for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_standard_allows_is_read() {
        let trace = "0af7651916cd43dd8448eb211c80319c";
        let span = "00ad6b7169203331";
        let read = |text: &str| {
            let text = text.replace('T', trace).replace('S', span);
            let read = String::from(TraceParent::parse(text.as_bytes())?);
            Some(read.replace(trace, "T").replace(span, "S"))
        };
        for (text, expected) in [
            ("00-T-S-01", "00-T-S-01"),
            (" 00-T-S-00\n", "00-T-S-00"),
            ("00-T-S-03", "00-T-S-01"),
            ("00-T-S-02", "00-T-S-00"),
            ("cc-T-S-01-what-comes-later", "00-T-S-01"),
        ] {
            assert_eq!(read(text).as_deref(), Some(expected), "{text}");
        }
        for text in [
            "",
            "00-T-S",
            "00-T-S-01-more",
            "01-T-S-01more",
            "ff-T-S-01",
            "00-S-T-01",
            "00-T-S-0A",
            "00-T-S-+1",
            "00-T-S-é",
            "00-T-0000000000000000-01",
            "00-00000000000000000000000000000000-S-01",
        ] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
