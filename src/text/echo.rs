//! A proof that a value reads back, which needs no parser.
//!
//! RON reads back all that it writes, provided that the reader asks for each part as the kind that
//! it was written as, and that the parts do not nest deeply. What goes wrong is a reader that asks
//! "what is next?", as flattened, untagged and internally tagged types do; one that asks for another
//! kind; or one that refuses a value. So the type's own `Deserialize` is run on a [`Tape`] that gives
//! nothing but exact answers. If that fails, nothing is proved either way.

use serde::Serialize;
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, Expected, MapAccess,
    SeqAccess, VariantAccess, Visitor,
};

use super::tape::{Result, Tag, Tape, Unsure, with_numbers};

/// `size` is about the length of the value's RON.
pub(super) fn echoes<T: Serialize + DeserializeOwned>(value: &T, size: usize) -> bool {
    Tape::of(value, size).is_ok_and(|Tape { bytes, text, .. }| {
        let (bytes, text) = (&*bytes, &*text);
        let mut echo = Echo {
            bytes,
            text,
            stuck: false,
        };
        T::deserialize(&mut echo).is_ok() && echo.bytes.is_empty() && !echo.stuck
    })
}

impl de::Error for Unsure {
    fn custom<T>(_: T) -> Self {
        Self
    }
}

/// The rest of a tape. It lends nothing, since RON cannot lend a string that has escapes.
struct Echo<'a> {
    bytes: &'a [u8],
    text: &'a str,
    /// An element was not read. A type that swallows errors would be offered it for ever.
    stuck: bool,
}

impl<'a> Echo<'a> {
    #[inline]
    fn is_at(&self, tag: Tag) -> bool {
        self.bytes.first() == Some(&(tag as u8))
    }

    #[inline]
    fn take<const N: usize>(&mut self, tag: Tag) -> Result<[u8; N]> {
        let after = self.bytes.strip_prefix(&[tag as u8]);
        let (taken, rest) = after.and_then(<[u8]>::split_first_chunk).ok_or(Unsure)?;
        self.bytes = rest;
        Ok(*taken)
    }

    #[inline]
    fn take_length(&mut self, tag: Tag) -> Result<usize> {
        Ok(u32::from_le_bytes(self.take(tag)?) as usize)
    }

    #[inline]
    fn take_text(&mut self, tag: Tag) -> Result<&'a str> {
        let length = self.take_length(tag)?;
        let (taken, rest) = self.text.split_at_checked(length).ok_or(Unsure)?;
        self.text = rest;
        Ok(taken)
    }

    fn within<T>(&mut self, tag: Tag, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.take::<0>(tag)?;
        let value = read(self)?;
        self.take::<0>(Tag::End).map(|_| value)
    }
}

macro_rules! number {
    ($type:ty, $tag:ident, $write:ident, $read:ident, $visit:ident) => {
        fn $read<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            visitor.$visit(<$type>::from_le_bytes(self.take(Tag::$tag)?))
        }
    };
}

/// Methods that take the visitor last, after arguments that the tape has no use for.
macro_rules! answers {
    ($echo:ident, $visitor:ident; $($method:ident($($unused:ty),*) => $answer:expr;)+) => {
        $(fn $method<V: Visitor<'de>>(self, $(_: $unused,)* $visitor: V) -> Result<V::Value> {
            let $echo = self;
            $answer
        })+
    };
}

type Name = &'static str;
type Names = &'static [Name];

impl<'de> Deserializer<'de> for &mut Echo<'_> {
    type Error = Unsure;

    with_numbers!(number);

    answers! { _echo, _visitor;
        deserialize_any() => Err(Unsure);
        deserialize_ignored_any() => Err(Unsure);
    }

    answers! { echo, visitor;
        deserialize_bool() => visitor.visit_bool(echo.take(Tag::Bool)? == [1]);
        deserialize_char() => {
            let number = u32::from_le_bytes(echo.take(Tag::Char)?);
            visitor.visit_char(char::from_u32(number).ok_or(Unsure)?)
        };
        deserialize_str() => visitor.visit_str(echo.take_text(Tag::Str)?);
        deserialize_string() => echo.deserialize_str(visitor);
        deserialize_identifier() => visitor.visit_str(echo.take_text(Tag::Name)?);
        deserialize_bytes() => {
            let length = echo.take_length(Tag::Bytes)?;
            visitor.visit_bytes(echo.bytes.split_off(..length).ok_or(Unsure)?)
        };
        deserialize_byte_buf() => echo.deserialize_bytes(visitor);
        deserialize_option() => match echo.take::<0>(Tag::None) {
            Ok(_) => visitor.visit_none(),
            Err(_) => echo.within(Tag::Some, |echo| visitor.visit_some(echo)),
        };
        deserialize_unit() => echo.take::<0>(Tag::Unit).and_then(|_| visitor.visit_unit());
        deserialize_unit_struct(Name) => echo.deserialize_unit(visitor);
        deserialize_newtype_struct(Name) => {
            echo.within(Tag::Newtype, |echo| visitor.visit_newtype_struct(echo))
        };
        deserialize_seq() => echo.within(Tag::Seq, |echo| visitor.visit_seq(echo));
        deserialize_tuple(usize) => echo.within(Tag::Tuple, |echo| visitor.visit_seq(echo));
        deserialize_tuple_struct(Name, usize) => echo.deserialize_tuple(0, visitor);
        // By this word RON knows a flattened struct, whose keys it reads in a way of its own.
        deserialize_map() => match (&visitor as &dyn Expected).to_string().starts_with("struct ") {
            true => Err(Unsure),
            false => echo.within(Tag::Map, |echo| visitor.visit_map(echo)),
        };
        deserialize_struct(Name, Names) => echo.within(Tag::Struct, |echo| visitor.visit_map(echo));
        deserialize_enum(Name, Names) => visitor.visit_enum(echo);
    }
}

impl<'de> SeqAccess<'de> for Echo<'_> {
    type Error = Unsure;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if self.stuck || self.is_at(Tag::End) {
            return Ok(None);
        }
        let left = self.bytes.len();
        let element = seed.deserialize(&mut *self);
        self.stuck |= self.bytes.len() == left;
        element.map(Some)
    }
}

impl<'de> MapAccess<'de> for Echo<'_> {
    type Error = Unsure;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.next_element_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(self)
    }
}

impl<'de> EnumAccess<'de> for &mut Echo<'_> {
    type Error = Unsure;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        Ok((seed.deserialize(&mut *self)?, self))
    }
}

impl<'de> VariantAccess<'de> for &mut Echo<'_> {
    type Error = Unsure;

    fn unit_variant(self) -> Result {
        self.take::<0>(Tag::UnitVariant).map(drop)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        self.within(Tag::Newtype, |echo| seed.deserialize(echo))
    }

    answers! { echo, visitor;
        tuple_variant(usize) => echo.deserialize_tuple(0, visitor);
        struct_variant(Names) => echo.deserialize_struct("", &[], visitor);
    }
}
