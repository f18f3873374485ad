//! What a value's `Serialize` says, kept so that its `Deserialize` can be told the same.

use serde::ser::{self, Serialize, Serializer};

/// RON reads at least this many levels of any kind.
const DEEPEST: u8 = 24;

#[derive(Clone, Copy)]
pub(super) enum Tag {
    Bool,
    I8,
    I16,
    I32,
    I64,
    I128,
    U8,
    U16,
    U32,
    U64,
    U128,
    F32,
    F64,
    Char,
    Str,
    Bytes,
    /// Of a field or a variant.
    Name,
    None,
    Unit,
    UnitVariant,
    // Each of these is closed by an `End`.
    Some,
    Newtype,
    Seq,
    Tuple,
    Map,
    Struct,
    End,
}

/// The tape cannot vouch for the value, so RON's parser must.
#[derive(Debug, thiserror::Error)]
#[error("unsure")]
pub(super) struct Unsure;

impl ser::Error for Unsure {
    fn custom<T>(_: T) -> Self {
        Self
    }
}

pub(super) type Result<T = ()> = std::result::Result<T, Unsure>;

pub(super) struct Tape {
    /// Each tag, followed by its number or its length.
    pub bytes: Vec<u8>,
    /// Strings and names, end to end.
    pub text: String,
    depth: u8,
}

impl Tape {
    /// `size` is about the length of the value's RON.
    pub fn of<T: Serialize>(value: &T, size: usize) -> Result<Self> {
        let mut tape = Self {
            bytes: Vec::with_capacity(size),
            text: String::with_capacity(size),
            depth: 0,
        };
        value.serialize(&mut tape).map(|()| tape)
    }

    #[inline]
    fn put<const N: usize>(&mut self, tag: Tag, bytes: [u8; N]) -> Result {
        self.bytes.push(tag as u8);
        self.bytes.extend_from_slice(&bytes);
        Ok(())
    }

    #[inline]
    fn put_length(&mut self, tag: Tag, length: usize) -> Result {
        self.put(tag, u32::try_from(length).or(Err(Unsure))?.to_le_bytes())
    }

    fn put_text(&mut self, tag: Tag, text: &str) -> Result {
        self.text.push_str(text);
        self.put_length(tag, text.len())
    }

    #[inline]
    fn open(&mut self, tag: Tag) -> Result<&mut Self> {
        if self.depth == DEEPEST {
            return Err(Unsure);
        }
        self.depth += 1;
        self.put(tag, []).map(|()| self)
    }

    #[inline]
    fn close(&mut self) -> Result {
        self.depth -= 1;
        self.put(Tag::End, [])
    }

    fn wrap<T: Serialize + ?Sized>(&mut self, tag: Tag, value: &T) -> Result {
        value.serialize(self.open(tag)?)?;
        self.close()
    }
}

/// Calls a macro with each type of number, its tag, and serde's three methods for it.
macro_rules! with_numbers {
    ($each:ident) => {
        $each!(i8, I8, serialize_i8, deserialize_i8, visit_i8);
        $each!(i16, I16, serialize_i16, deserialize_i16, visit_i16);
        $each!(i32, I32, serialize_i32, deserialize_i32, visit_i32);
        $each!(i64, I64, serialize_i64, deserialize_i64, visit_i64);
        $each!(i128, I128, serialize_i128, deserialize_i128, visit_i128);
        $each!(u8, U8, serialize_u8, deserialize_u8, visit_u8);
        $each!(u16, U16, serialize_u16, deserialize_u16, visit_u16);
        $each!(u32, U32, serialize_u32, deserialize_u32, visit_u32);
        $each!(u64, U64, serialize_u64, deserialize_u64, visit_u64);
        $each!(u128, U128, serialize_u128, deserialize_u128, visit_u128);
        $each!(f32, F32, serialize_f32, deserialize_f32, visit_f32);
        $each!(f64, F64, serialize_f64, deserialize_f64, visit_f64);
    };
}
pub(super) use with_numbers;

macro_rules! number {
    ($type:ty, $tag:ident, $write:ident, $read:ident, $visit:ident) => {
        #[inline]
        fn $write(self, number: $type) -> Result {
            self.put(Tag::$tag, number.to_le_bytes())
        }
    };
}

type Name = &'static str;

impl Serializer for &mut Tape {
    type Ok = ();
    type Error = Unsure;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    with_numbers!(number);

    fn serialize_bool(self, value: bool) -> Result {
        self.put(Tag::Bool, [value.into()])
    }

    fn serialize_char(self, value: char) -> Result {
        self.put(Tag::Char, u32::from(value).to_le_bytes())
    }

    fn serialize_str(self, value: &str) -> Result {
        self.put_text(Tag::Str, value)
    }

    fn serialize_bytes(self, value: &[u8]) -> Result {
        self.put_length(Tag::Bytes, value.len())?;
        self.bytes.extend_from_slice(value);
        Ok(())
    }

    fn serialize_none(self) -> Result {
        self.put(Tag::None, [])
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        self.wrap(Tag::Some, value)
    }

    fn serialize_unit(self) -> Result {
        self.put(Tag::Unit, [])
    }

    fn serialize_unit_struct(self, _: Name) -> Result {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: Name, _: u32, variant: Name) -> Result {
        self.put_text(Tag::Name, variant)?;
        self.put(Tag::UnitVariant, [])
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: Name, value: &T) -> Result {
        // Such a name asks a format for special treatment, as RON's `RawValue` does.
        match name.starts_with('$') {
            true => Err(Unsure),
            false => self.wrap(Tag::Newtype, value),
        }
    }

    fn serialize_newtype_variant<T>(self, _: Name, _: u32, variant: Name, value: &T) -> Result
    where
        T: Serialize + ?Sized,
    {
        self.put_text(Tag::Name, variant)?;
        self.wrap(Tag::Newtype, value)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self> {
        self.open(Tag::Seq)
    }

    fn serialize_tuple(self, _: usize) -> Result<Self> {
        self.open(Tag::Tuple)
    }

    fn serialize_tuple_struct(self, _: Name, _: usize) -> Result<Self> {
        self.open(Tag::Tuple)
    }

    fn serialize_tuple_variant(self, _: Name, _: u32, variant: Name, _: usize) -> Result<Self> {
        self.put_text(Tag::Name, variant)?;
        self.open(Tag::Tuple)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self> {
        self.open(Tag::Map)
    }

    fn serialize_struct(self, _: Name, _: usize) -> Result<Self> {
        self.open(Tag::Struct)
    }

    fn serialize_struct_variant(self, _: Name, _: u32, variant: Name, _: usize) -> Result<Self> {
        self.put_text(Tag::Name, variant)?;
        self.open(Tag::Struct)
    }
}

macro_rules! compound {
    ($trait:ident: $($method:ident($($name:ident)?)),+) => {
        impl ser::$trait for &mut Tape {
            type Ok = ();
            type Error = Unsure;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($name: Name,)? value: &T) -> Result {
                $(self.put_text(Tag::Name, $name)?;)?
                value.serialize(&mut **self)
            })+

            fn end(self) -> Result {
                self.close()
            }
        }
    };
}

compound!(SerializeSeq: serialize_element());
compound!(SerializeTuple: serialize_element());
compound!(SerializeTupleStruct: serialize_field());
compound!(SerializeTupleVariant: serialize_field());
compound!(SerializeMap: serialize_key(), serialize_value());
compound!(SerializeStruct: serialize_field(name));
compound!(SerializeStructVariant: serialize_field(name));
