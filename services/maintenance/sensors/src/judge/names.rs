//! What a signal's name or unit says about the part that it plays.

/// The kind of quantity that a signal measures.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Speed,
    /// A running flag, a current or a power, which falls to nothing at a stop.
    Load,
    Vibration,
    Temperature,
    /// A total, which may rise for ever.
    Counter,
    Other,
}

/// The first role that fits counts, so `motor_speed_setpoint` is no speed.
const WORDS: [(Role, &[&str]); 6] = [
    (Role::Counter, &["total", "count", "counter", "hours", "uptime", "energy", "kwh", "累计"]),
    (Role::Other, &["setpoint", "set", "sp", "ref", "wind", "factor", "supply", "leakage", "设定"]),
    (Role::Vibration, &["vibration", "vib", "accel", "accelerometer", "mm/s", "振动"]),
    (Role::Temperature, &["temperature", "temp", "°c", "°f", "温"]),
    (Role::Speed, &["speed", "rpm", "r/min", "转速"]),
    (Role::Load, &["running", "run", "current", "amps", "power", "kw", "运行", "电流", "功率"]),
];

impl Role {
    pub fn of(name: &str, unit: Option<&str>) -> Self {
        let mut spaced = String::new();
        for (before, letter) in " ".chars().chain(name.chars()).zip(name.chars()) {
            spaced.extend((before.is_lowercase() && letter.is_uppercase()).then_some(' '));
            spaced.extend(letter.to_lowercase());
        }
        let unit = unit.map(str::to_lowercase);
        let words: Vec<_> = spaced.split(|letter: char| !letter.is_ascii_alphabetic()).collect();
        let fits = |word: &&str| {
            // Chinese puts no space between words.
            words.contains(word)
                || (!word.is_ascii() && spaced.contains(word))
                || unit.as_deref() == Some(word)
        };
        match WORDS.iter().find(|(_, keywords)| keywords.iter().any(fits)) {
            Some((role, _)) => *role,
            None if unit.as_deref() == Some("a") => Self::Load,
            None => Self::Other,
        }
    }

    /// Whether a lasting fall in the signal is what a repair would bring, and so is no fault.
    pub fn improves_by_falling(self) -> bool {
        matches!(self, Self::Vibration | Self::Temperature)
    }
}
