//! Collects the field and variant names of a value. In JSON they look like data, but serde passes
//! them as `&'static str`, so they cannot come from the examined machine.

use std::collections::HashSet;

use serde::{Serialize, Serializer, ser};
use serde_json::{Error, Result};

type Name = &'static str;

pub fn collect_names(value: &impl Serialize) -> Result<HashSet<Name>> {
    let mut collector = Collector(HashSet::new());
    value.serialize(&mut collector)?;
    Ok(collector.0)
}

struct Collector(HashSet<Name>);

macro_rules! ignore_scalars {
    ($($method:ident($($parameter:ty)?))*) => {$(
        fn $method(self $(, _: $parameter)?) -> Result<()> {
            Ok(())
        }
    )*};
}

macro_rules! enter_containers {
    ($($method:ident($($parameter:ty),*))*) => {$(
        fn $method(self $(, _: $parameter)*) -> Result<Self> {
            Ok(self)
        }
    )*};
}

impl Serializer for &mut Collector {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    ignore_scalars! {
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_f32(f32) serialize_f64(f64) serialize_bool(bool) serialize_char(char)
        serialize_str(&str) serialize_bytes(&[u8])
        serialize_none() serialize_unit() serialize_unit_struct(Name)
    }

    enter_containers! {
        serialize_seq(Option<usize>) serialize_map(Option<usize>) serialize_tuple(usize)
        serialize_tuple_struct(Name, usize) serialize_struct(Name, usize)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<()> {
        value.serialize(self)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Result<()> {
        value.serialize(self)
    }

    fn serialize_unit_variant(self, _: Name, _: u32, variant: Name) -> Result<()> {
        self.0.insert(variant);
        Ok(())
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        variant: Name,
        value: &T,
    ) -> Result<()> {
        self.0.insert(variant);
        value.serialize(self)
    }

    fn serialize_tuple_variant(self, _: Name, _: u32, variant: Name, _: usize) -> Result<Self> {
        self.0.insert(variant);
        Ok(self)
    }

    fn serialize_struct_variant(self, _: Name, _: u32, variant: Name, _: usize) -> Result<Self> {
        self.0.insert(variant);
        Ok(self)
    }
}

macro_rules! visit_members {
    ($($container:ident { $($method:ident($($field:ident)?))* })*) => {$(
        impl ser::$container for &mut Collector {
            type Ok = ();
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($field: Name,)? value: &T) -> Result<()> {
                $(self.0.insert($field);)?
                value.serialize(&mut **self)
            })*

            fn end(self) -> Result<()> {
                Ok(())
            }
        }
    )*};
}

visit_members! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeStruct { serialize_field(name) }
    SerializeStructVariant { serialize_field(name) }
}
