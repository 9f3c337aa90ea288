//! Avro's binary encoding of a type that mirrors its schema: fields and variants in the same order,
//! and null first in a union.
//!
//! It never looks at the schema. apache-avro finds every field there by name, which costs about a
//! tenth of chain5's rate. Debug builds check that the two write the same bytes.

use serde::Serialize;
use serde::de::value::Error;
use serde::ser::{self, Error as _, Impossible};

type Written = Result<(), Error>;

pub(super) struct Writer<'a>(pub &'a mut Vec<u8>);

pub(super) struct Array<'a> {
    bytes: &'a mut Vec<u8>,
    is_empty: bool,
}

impl Writer<'_> {
    fn long(&mut self, number: i64) {
        let mut rest = ((number << 1) ^ (number >> 63)) as u64;
        while rest >= 0x80 {
            self.0.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.0.push(rest as u8);
    }

    fn branch(mut self, index: u32) -> Self {
        self.long(index.into());
        self
    }
}

macro_rules! as_long {
    ($($method:ident($kind:ty)),*) => {
        $(fn $method(mut self, number: $kind) -> Written {
            self.long(number.into());
            Ok(())
        })*
    };
}

macro_rules! in_no_schema {
    ($($method:ident($($kind:ty),*) -> $result:ty;)*) => {
        $(fn $method(self, $(_: $kind),*) -> Result<$result, Error> {
            Err(Error::custom(concat!("no schema has needed ", stringify!($method))))
        })*
    };
}

impl<'a> ser::Serializer for Writer<'a> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Array<'a>;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;
    type SerializeMap = Impossible<(), Error>;
    type SerializeTuple = Impossible<(), Error>;
    type SerializeTupleStruct = Impossible<(), Error>;
    type SerializeTupleVariant = Impossible<(), Error>;

    as_long!(
        serialize_i8(i8),
        serialize_i16(i16),
        serialize_i32(i32),
        serialize_i64(i64),
        serialize_u8(u8),
        serialize_u16(u16),
        serialize_u32(u32)
    );

    in_no_schema! {
        serialize_u64(u64) -> ();
        serialize_f32(f32) -> ();
        serialize_char(char) -> ();
        serialize_unit() -> ();
        serialize_unit_struct(&'static str) -> ();
        serialize_map(Option<usize>) -> Self::SerializeMap;
        serialize_tuple(usize) -> Self::SerializeTuple;
        serialize_tuple_struct(&'static str, usize) -> Self::SerializeTupleStruct;
        serialize_tuple_variant(&'static str, u32, &'static str, usize) -> Self::SerializeTupleVariant;
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    fn serialize_bool(self, value: bool) -> Written {
        self.0.push(value.into());
        Ok(())
    }

    fn serialize_f64(self, value: f64) -> Written {
        self.0.extend(value.to_le_bytes());
        Ok(())
    }

    fn serialize_str(self, text: &str) -> Written {
        self.serialize_bytes(text.as_bytes())
    }

    fn serialize_bytes(mut self, bytes: &[u8]) -> Written {
        self.long(bytes.len() as i64);
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn serialize_none(self) -> Written {
        self.serialize_i64(0)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written {
        value.serialize(self.branch(1))
    }

    fn serialize_unit_variant(self, _: &str, index: u32, _: &str) -> Written {
        self.serialize_u32(index)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Written {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        index: u32,
        _: &str,
        value: &T,
    ) -> Written {
        value.serialize(self.branch(index))
    }

    fn serialize_seq(mut self, length: Option<usize>) -> Result<Array<'a>, Error> {
        let length = length.ok_or_else(|| Error::custom("an array must know its length"))?;
        self.long(length as i64);
        Ok(Array { bytes: self.0, is_empty: length == 0 })
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Self, Error> {
        Ok(self)
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        index: u32,
        _: &str,
        _: usize,
    ) -> Result<Self, Error> {
        Ok(self.branch(index))
    }
}

macro_rules! as_record {
    ($($kind:ident),*) => {
        $(impl ser::$kind for Writer<'_> {
            type Ok = ();
            type Error = Error;

            fn serialize_field<T: Serialize + ?Sized>(&mut self, _: &str, value: &T) -> Written {
                value.serialize(Writer(self.0))
            }

            fn skip_field(&mut self, name: &'static str) -> Written {
                Err(Error::custom(format_args!("a record cannot leave out `{name}`")))
            }

            fn end(self) -> Written {
                Ok(())
            }
        })*
    };
}

as_record!(SerializeStruct, SerializeStructVariant);

impl ser::SerializeSeq for Array<'_> {
    type Ok = ();
    type Error = Error;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, item: &T) -> Written {
        item.serialize(Writer(self.bytes))
    }

    /// An empty block ends an array.
    fn end(self) -> Written {
        self.bytes.extend((!self.is_empty).then_some(0));
        Ok(())
    }
}
