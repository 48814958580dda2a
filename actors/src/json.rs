//! Encodes JSON for the store, and refuses values that could not be read back.
//!
//! `serde_json` writes any depth but reads only 127 levels, and it writes a non-finite float as `null`.

use serde::ser::{self, Error as _, Serialize};
use serde_json::Error;

/// The deepest nesting of arrays and objects that `serde_json` reads.
const MAX_READABLE_DEPTH: usize = 127;

pub(crate) fn encode(value: &(impl Serialize + ?Sized)) -> Result<String, Error> {
    check(value)?;
    serde_json::to_string(value)
}

/// Checks a value that will be encoded elsewhere.
pub(crate) fn check(value: &(impl Serialize + ?Sized)) -> Result<(), Error> {
    check_depth(value, MAX_READABLE_DEPTH)
}

/// Checks a value against a lower depth limit, which leaves room for the structure that will contain it.
pub(crate) fn check_depth(value: &(impl Serialize + ?Sized), limit: usize) -> Result<(), Error> {
    value.serialize(Checker { depth: 0, limit })
}

/// A serializer that writes nothing. It stops at the limit, so no value can overflow the stack.
#[derive(Clone, Copy)]
struct Checker {
    depth: usize,
    limit: usize,
}

impl Checker {
    fn nested(self) -> Result<Self, Error> {
        if self.depth == self.limit {
            return Err(Error::custom(format_args!("it is nested more than {} levels deep", self.limit)));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

macro_rules! accept {
    ($($method:ident($($argument:ty),*);)*) => {$(
        fn $method(self, $(_: $argument),*) -> Result<(), Error> {
            Ok(())
        }
    )*};
}

impl ser::Serializer for Checker {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    accept! {
        serialize_bool(bool);
        serialize_i8(i8);
        serialize_i16(i16);
        serialize_i32(i32);
        serialize_i64(i64);
        serialize_i128(i128);
        serialize_u8(u8);
        serialize_u16(u16);
        serialize_u32(u32);
        serialize_u64(u64);
        serialize_u128(u128);
        serialize_char(char);
        serialize_str(&str);
        serialize_none();
        serialize_unit();
        serialize_unit_struct(&'static str);
        serialize_unit_variant(&'static str, u32, &'static str);
    }

    fn serialize_f32(self, number: f32) -> Result<(), Error> {
        self.serialize_f64(number.into())
    }

    fn serialize_f64(self, number: f64) -> Result<(), Error> {
        if number.is_finite() {
            Ok(())
        } else {
            Err(Error::custom(format_args!("JSON has no number {number}")))
        }
    }

    fn serialize_bytes(self, _: &[u8]) -> Result<(), Error> {
        self.nested().map(drop)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Error> {
        value.serialize(self)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        value: &T,
    ) -> Result<(), Error> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        value: &T,
    ) -> Result<(), Error> {
        value.serialize(self.nested()?)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self, Error> {
        self.nested()
    }

    fn serialize_tuple(self, _: usize) -> Result<Self, Error> {
        self.nested()
    }

    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Result<Self, Error> {
        self.nested()
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        _: usize,
    ) -> Result<Self, Error> {
        self.nested()?.nested()
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self, Error> {
        self.nested()
    }

    fn serialize_struct(self, _: &'static str, _: usize) -> Result<Self, Error> {
        self.nested()
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        _: usize,
    ) -> Result<Self, Error> {
        self.nested()?.nested()
    }
}

macro_rules! check_members {
    ($($container:ident { $($method:ident($($name:ty)?)),+ })*) => {$(
        impl ser::$container for Checker {
            type Ok = ();
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? member: &T) -> Result<(), Error> {
                member.serialize(*self)
            })+

            fn end(self) -> Result<(), Error> {
                Ok(())
            }
        }
    )*};
}

check_members! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key(), serialize_value() }
    SerializeStruct { serialize_field(&'static str) }
    SerializeStructVariant { serialize_field(&'static str) }
}

#[cfg(test)]
mod tests {
    use serde::{Deserialize, Serialize};

    #[derive(Serialize, Deserialize)]
    enum Nest {
        End,
        Newtype(Box<Nest>),
        Tuple(Box<Nest>, u8),
        Struct { inner: Option<Box<Nest>> },
        List(Vec<Nest>),
    }

    #[test]
    fn it_refuses_exactly_the_depths_that_cannot_be_read_back() {
        let wrappers: [fn(Nest) -> Nest; 4] = [
            |inner| Nest::Newtype(inner.into()),
            |inner| Nest::Tuple(inner.into(), 0),
            |inner| Nest::Struct { inner: Some(inner.into()) },
            |inner| Nest::List(vec![inner]),
        ];
        for wrap in wrappers {
            let mut value = Nest::End;
            for depth in 1..140 {
                value = wrap(value);
                let is_readable =
                    serde_json::from_str::<Nest>(&serde_json::to_string(&value).unwrap()).is_ok();
                assert_eq!(super::encode(&value).is_ok(), is_readable, "at {depth}");
            }
        }
    }
}
