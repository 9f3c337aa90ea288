//! Writes what a deserializer reads as compact JSON, without building a tree of it.

use std::fmt;
use std::ops::Range;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserializer, Serialize};
use serde_json::value::RawValue;

use super::{Fields, whole_double};

/// Room for a small value, so that its text is not copied as it grows.
const USUAL_BYTES: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    AsGiven,
    /// The form for hashing, in which keys are sorted and whole numbers have no fraction.
    Canonical,
}

pub(super) fn write<'de, D: Deserializer<'de>>(source: D, form: Form) -> Result<String, D::Error> {
    let mut text = Vec::with_capacity(USUAL_BYTES);
    Writer { text: &mut text, form }.deserialize(source)?;
    String::from_utf8(text).map_err(de::Error::custom)
}

struct Writer<'t> {
    text: &'t mut Vec<u8>,
    form: Form,
}

impl Writer<'_> {
    fn inner(&mut self) -> Writer<'_> {
        Writer { text: self.text, form: self.form }
    }

    fn put<E: de::Error>(&mut self, value: impl Serialize) -> Result<(), E> {
        serde_json::to_writer(&mut *self.text, &value).map_err(E::custom)
    }

    /// Ends a list or an object, replacing the comma after its last member.
    fn close(&mut self, bracket: u8) {
        self.text.pop_if(|last| *last == b',');
        self.text.push(bracket);
    }

    /// Whether an object whose keys are at these places in the text can stay as it is written.
    fn is_in_form(&self, mut keys: Vec<Range<usize>>) -> bool {
        let key = |place: &Range<usize>| &self.text[place.start + 1..place.end - 1];
        match self.form {
            Form::AsGiven => keys.sort_unstable_by_key(key),
            // An escaped key sorts differently from the text that it stands for.
            Form::Canonical if keys.iter().any(|it| key(it).contains(&b'\\')) => return false,
            Form::Canonical => {}
        }
        keys.is_sorted_by(|one, next| key(one) < key(next))
    }

    /// Rewrites an object with only the last value of a repeated key, so that an agent reads what
    /// was validated. The canonical form is also sorted here.
    fn rewrite_object<E: de::Error>(&mut self, start: usize) -> Result<(), E> {
        let written = self.text.split_off(start);
        let mut fields: Fields<&RawValue> = serde_json::from_slice(&written).map_err(E::custom)?;
        if self.form == Form::Canonical {
            fields.sort_unstable_keys();
        }
        self.put(fields)
    }
}

impl<'de> DeserializeSeed<'de> for Writer<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<(), D::Error> {
        source.deserialize_any(self)
    }
}

/// Writes an object's key, and gives its place in the text.
struct Key<'t>(Writer<'t>);

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = Range<usize>;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<Self::Value, D::Error> {
        source.deserialize_string(self)
    }
}

impl Visitor<'_> for Key<'_> {
    type Value = Range<usize>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: de::Error>(mut self, key: &str) -> Result<Self::Value, E> {
        let start = self.0.text.len();
        self.0.put(key).map(|()| start..self.0.text.len())
    }
}

impl<'de> Visitor<'de> for Writer<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E: de::Error>(mut self) -> Result<(), E> {
        self.put(())
    }

    fn visit_bool<E: de::Error>(mut self, truth: bool) -> Result<(), E> {
        self.put(truth)
    }

    fn visit_i64<E: de::Error>(mut self, number: i64) -> Result<(), E> {
        self.put(number)
    }

    fn visit_u64<E: de::Error>(mut self, number: u64) -> Result<(), E> {
        self.put(number)
    }

    fn visit_f64<E: de::Error>(mut self, number: f64) -> Result<(), E> {
        match whole_double(number).filter(|_| self.form == Form::Canonical) {
            Some(whole) => self.put(whole),
            None => self.put(number),
        }
    }

    fn visit_str<E: de::Error>(mut self, text: &str) -> Result<(), E> {
        self.put(text)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        self.text.push(b'[');
        while items.next_element_seed(self.inner())?.is_some() {
            self.text.push(b',');
        }
        self.close(b']');
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<(), A::Error> {
        let start = self.text.len();
        let mut keys = Vec::new();
        self.text.push(b'{');
        while let Some(key) = fields.next_key_seed(Key(self.inner()))? {
            self.text.push(b':');
            fields.next_value_seed(self.inner())?;
            self.text.push(b',');
            keys.push(key);
        }
        self.close(b'}');
        if self.is_in_form(keys) { Ok(()) } else { self.rewrite_object(start) }
    }
}
