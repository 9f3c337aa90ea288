//! Recognises units, in a signal's name and in a table's cells.
//!
//! Brackets also hold positions and phases, such as `(DE)` and `(A)`. So only what is known to be a
//! unit counts as one.

const BRACKETS: [(char, char); 4] = [('[', ']'), ('(', ')'), ('（', '）'), ('【', '】')];
/// Each entry is the usual spelling of a unit, and then its other spellings in lower case.
const SPELLINGS: [(&str, &[&str]); 5] = [
    ("°C", &["c", "°c", "ºc", "° c", "℃", "degc", "deg c", "deg. c", "celsius", "cel", "摄氏度"]),
    ("°F", &["f", "°f", "ºf", "° f", "℉", "degf", "deg f", "deg. f", "fahrenheit"]),
    ("m³/h", &["m3/h", "m^3/h", "m3/hr"]),
    ("rpm", &["r/min", "1/min", "u/min", "rev/min"]),
    ("µm", &["um", "μm"]),
];
/// These are in lower case. A unit may also be one of them over another.
const KNOWN: &str = "% %rh %lel ° deg rad bar barg bara bar(g) bar(a) mbar psi psig psia pa hpa kpa \
    kpag mpa atm torr mmhg inhg mmh2o inh2o inwc nm µm mm cm m km mil mils in ft m2 m² m3 m³ nm3 nm³ \
    ml l gal mg g kg t lb lbs ms s sec min h hr hrs hours d s2 s² s^2 hz khz rpm cpm ips gpm lpm cfm \
    scfm tph mv kv vac vdc volt volts ma ka amp amps kw mw hp kva kvar wh kwh mwh kj mj kn n·m knm \
    ohm Ω db dba db(a) ppm ppb ntu µs us cst cp ge";
/// A capital letter in round brackets is a unit only after a name that has one of its words.
const LETTERS: [(&str, &[&str]); 7] = [
    ("A", &["curr", "amp", "strom", "电流"]),
    ("V", &["volt", "spannung", "电压"]),
    ("W", &["power", "leistung", "功率"]),
    ("N", &["force", "load", "力"]),
    ("C", &["temp", "温"]),
    ("F", &["temp", "温"]),
    ("K", &["temp", "温"]),
];
/// These are units at the end of a name even without brackets.
const SYMBOLS: [&str; 5] = ["°C", "°F", "℃", "℉", "%"];

/// A name that ends in a unit, or in other text in brackets.
pub(crate) struct Split<'a> {
    pub name: &'a str,
    pub suffix: &'a str,
    pub is_unit: bool,
}

pub(crate) fn usual_spelling(unit: &str) -> &str {
    let is_spelt = |others: &[&str]| others.iter().any(|other| other.eq_ignore_ascii_case(unit));
    SPELLINGS.iter().find(|(_, others)| is_spelt(others)).map_or(unit, |(usual, _)| usual)
}

/// Letter case does not count, except that it tells milli from mega.
pub(crate) fn is_same(a: &str, b: &str) -> bool {
    let [a, b] = [a, b].map(usual_spelling);
    let is_prefixed = ["w", "pa", "v", "wh", "j"]
        .iter()
        .any(|unit| a.strip_prefix(['m', 'M']).is_some_and(|rest| rest.eq_ignore_ascii_case(unit)));
    a.eq_ignore_ascii_case(b) && (!is_prefixed || a[..1] == b[..1])
}

fn is_known(text: &str) -> bool {
    let is_listed = |part: &str| KNOWN.split(' ').any(|unit| unit.eq_ignore_ascii_case(part));
    let measure = [" rms", " pk", " peak", " pp"].iter().find_map(|end| {
        text.get(..text.len().checked_sub(end.len())?)
            .filter(|start| text[start.len()..].eq_ignore_ascii_case(end))
    });
    let text = measure.unwrap_or(text);
    // A lone capital, `in` and `L/H` are more often places than litres, inches and litres an hour.
    let is_place = (text.len() == 1 && text != text.to_lowercase())
        || ["in", "min", "us"].iter().any(|word| word.eq_ignore_ascii_case(text))
        || text == "L/H";
    let is_spelt = text.len() > 1 && SPELLINGS.iter().any(|it| it.0 == usual_spelling(text));
    is_spelt || (!is_place && text.split('/').all(is_listed))
}

/// Divides `temp [°C]` or `vib (DE)` into its name and what follows that.
pub(crate) fn split(whole: &str) -> Option<Split<'_>> {
    let bracketed = BRACKETS.iter().find_map(|(open, close)| {
        let inner = whole.strip_suffix(*close)?;
        let mut depth = 0;
        let (name, suffix) = inner.rsplit_once(|letter| {
            depth += i32::from(letter == *close) - i32::from(letter == *open);
            depth < 0
        })?;
        let suffix = suffix.trim();
        let suits = |words: &[&str]| {
            *open == '[' || words.iter().any(|word| name.to_lowercase().contains(word))
        };
        let is_letter = LETTERS.iter().any(|(letter, words)| *letter == suffix && suits(words));
        Some(Split { name, suffix, is_unit: is_letter || is_known(suffix) })
    });
    let bare = || {
        let symbol = SYMBOLS.iter().find_map(|it| Some((whole.strip_suffix(it)?, *it)));
        let symbol = symbol.filter(|(name, _)| !name.ends_with(|it: char| it.is_ascii_digit()));
        let after_comma = || whole.rsplit_once(", ").filter(|(_, unit)| is_known(unit));
        symbol.or_else(after_comma).map(|(name, suffix)| Split { name, suffix, is_unit: true })
    };
    let found = bracketed.or_else(bare)?;
    let name = found.name.trim_end_matches([' ', '\u{a0}', '\n', '\r', '_', ',', '/']);
    (!name.is_empty()).then_some(Split { name, ..found })
}

/// Returns a signal's name with its unit at the end.
pub(crate) fn whole_name(signal: &str, unit: &str) -> String {
    match split(signal) {
        Some(own) if own.is_unit && is_same(own.suffix, unit) => signal.to_owned(),
        _ => format!("{signal} [{}]", usual_spelling(unit)),
    }
}

/// Returns the unit in a cell that is meant for one, without any brackets.
pub(crate) fn in_cell(cell: &str) -> Option<&str> {
    let cell = cell.trim();
    let inner = BRACKETS.iter().find_map(|it| cell.strip_prefix(it.0)?.strip_suffix(it.1));
    Some(inner.unwrap_or(cell).trim()).filter(|unit| !["", "-", "–", "—", "/"].contains(unit))
}

/// Whether a cell shows that its row is one of units. A dash there stands for no unit.
pub(crate) fn is_unit_cell(cell: &str) -> bool {
    in_cell(cell).map_or(!cell.trim().is_empty(), |unit| {
        unit != cell.trim() || is_known(unit) || LETTERS.iter().any(|(letter, _)| *letter == unit)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_is_told_from_a_place() {
        for (whole, expected) in [
            ("temp [°C]", Some(("temp", "°C"))),
            ("temp(degC)", Some(("temp", "degC"))),
            ("Temp (C)", Some(("Temp", "C"))),
            ("temp °F", Some(("temp", "°F"))),
            ("温度（℃）", Some(("温度", "℃"))),
            ("温度/℃", Some(("温度", "℃"))),
            ("p, kPa", Some(("p", "kPa"))),
            ("p (bar(g))", Some(("p", "bar(g)"))),
            ("vib (DE) [mm/s RMS]", Some(("vib (DE)", "mm/s RMS"))),
            ("flow (L/min)", Some(("flow", "L/min"))),
            ("current (A)", Some(("current", "A"))),
            ("I [A]", Some(("I", "A"))),
            ("vib (A)", None),
            ("vib (V)", None),
            ("vib [H]", None),
            ("vib (DE)", None),
            ("vib [NDE]", None),
            ("temp (in)", None),
            ("temp (min)", None),
            ("temp (L/H)", None),
            ("cell [3]", None),
            ("open 50%", None),
            ("[°C]", None),
        ] {
            let found = split(whole).filter(|it| it.is_unit).map(|it| (it.name, it.suffix));
            assert_eq!(found, expected, "{whole}");
        }
        assert!(is_same("degC", "℃") && is_same("KPA", "kPa") && !is_same("mW", "MW"));
    }
}
