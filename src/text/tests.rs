//! The echo against RON's parser: what the one vouches for, the other must read.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::ops::Range;

use fastrand::Rng;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{decode, echo::echoes, encode, write};

#[derive(Debug, Serialize, Deserialize)]
struct Nothing;

#[derive(Debug, Serialize, Deserialize)]
struct NoFields {}

#[derive(Debug, Serialize, Deserialize)]
struct Wrapped(Box<Value>);

#[derive(Debug, Serialize, Deserialize)]
struct Pair(i8, Option<Box<Value>>);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Fields {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    left_out: Vec<Value>,
    r#true: bool,
    größe: u16,
}

/// Every kind that serde has, under names that RON gives a meaning.
#[derive(Debug, Serialize, Deserialize)]
enum Value {
    None,
    NaN,
    Empty((), Nothing, NoFields, [u8; 0], [u8; 1]),
    Signed(i16, i32, i64, i128),
    Unsigned(u8, u32, u64, u128),
    Floats(f32, f64),
    Char(char),
    Text(String),
    Bytes(CString),
    Range(Range<u64>),
    Some(Option<Option<Box<Value>>>),
    Wrapped(Wrapped),
    Pair(Pair),
    Fields(Fields),
    Map(BTreeMap<(char, String), Value>),
    #[serde(rename = "1st-of.all")]
    Named {
        inner: Box<Value>,
    },
}

fn any_char(rng: &mut Rng) -> char {
    let awkward = "\"#\\'r\n\r\t\0 /*(),:\u{7f}\u{85}\u{2028}\u{feff}é😀";
    let awkward = rng.choice(Vec::from_iter(awkward.chars())).unwrap();
    if rng.u8(..8) == 0 {
        rng.char(..)
    } else {
        awkward
    }
}

fn any_text(rng: &mut Rng) -> String {
    (0..rng.u8(..6)).map(|_| any_char(rng)).collect()
}

fn any_bits(rng: &mut Rng) -> u128 {
    let edge = 1 << rng.choice([7, 15, 31, 63, 127]).unwrap();
    let any = rng.u128(..) >> rng.u8(..128);
    rng.choice([any, !any, edge, edge - 1, u128::MAX]).unwrap()
}

fn any_value(rng: &mut Rng, depth: u8) -> Value {
    let inner = |rng: &mut Rng| Box::new(any_value(rng, depth - 1));
    let bits = any_bits(rng);
    match if depth == 0 {
        rng.u8(..10)
    } else {
        rng.u8(10..16)
    } {
        0 => Value::None,
        1 => Value::NaN,
        2 => Value::Empty((), Nothing, NoFields {}, [], [7]),
        3 => Value::Signed(bits as _, bits as _, bits as _, bits as _),
        4 => Value::Unsigned(bits as _, bits as _, bits as _, bits),
        5 => Value::Floats(
            f32::from_bits(bits as _),
            bits as f64 / f64::from(rng.i8(-1..2)),
        ),
        6 => Value::Char(any_char(rng)),
        7 => Value::Text(any_text(rng)),
        8 if rng.bool() => Value::Bytes(CString::new([rng.u8(1..), b'"']).unwrap()),
        8 => Value::Bytes(CString::new(any_text(rng)).unwrap_or_default()),
        9 => Value::Range(0..bits as u64),
        10 => Value::Some((rng.u8(..9) > 0).then(|| (rng.u8(..9) > 0).then(|| inner(rng)))),
        11 => Value::Wrapped(Wrapped(inner(rng))),
        12 => Value::Pair(Pair(bits as _, Some(inner(rng)))),
        13 => Value::Fields(Fields {
            left_out: (0..rng.u8(..3)).map(|_| *inner(rng)).collect(),
            r#true: rng.bool(),
            größe: bits as _,
        }),
        14 => Value::Map([((any_char(rng), any_text(rng)), *inner(rng))].into()),
        _ => Value::Named { inner: inner(rng) },
    }
}

#[test]
fn ron_reads_back_every_value_that_echoes() {
    for seed in 0..20_000 {
        let mut rng = Rng::with_seed(seed);
        let depth = if seed % 10 == 0 {
            rng.u8(..60)
        } else {
            rng.u8(..3)
        };
        let value = any_value(&mut rng, depth);
        if echoes(&value, 0) {
            let text = write(&value).unwrap();
            let read: Value = decode(&text).unwrap_or_else(|e| panic!("seed {seed}: {e}: {text}"));
            assert_eq!(format!("{read:?}"), format!("{value:?}"), "seed {seed}");
        } else {
            assert!(
                depth > 7,
                "seed {seed}: a plain value must not need the parser"
            );
        }
    }
}

#[test]
fn a_value_that_does_not_echo_is_left_to_the_parser() {
    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        Number(u128),
        Text(String),
    }
    #[derive(Serialize, Deserialize)]
    struct Flattened<T> {
        #[serde(flatten)]
        inner: T,
    }
    #[derive(Clone, Serialize, Deserialize)]
    #[serde(try_from = "u8", into = "u8")]
    struct Even(u8);
    impl From<Even> for u8 {
        fn from(even: Even) -> Self {
            even.0
        }
    }
    impl TryFrom<u8> for Even {
        type Error = &'static str;
        fn try_from(number: u8) -> Result<Self, Self::Error> {
            number
                .is_multiple_of(2)
                .then_some(Self(number))
                .ok_or("odd")
        }
    }
    #[derive(Serialize, Deserialize)]
    struct Borrowing(#[serde(deserialize_with = "borrowed")] String);
    fn borrowed<'de, D: serde::Deserializer<'de>>(from: D) -> Result<String, D::Error> {
        <&str>::deserialize(from).map(String::from)
    }
    fn parser_accepts<T: Serialize + DeserializeOwned>(value: T) -> bool {
        assert!(!echoes(&value, 0));
        encode(&value).is_ok()
    }

    assert!(parser_accepts(Untagged::Text("a".into())));
    assert!(!parser_accepts(Untagged::Number(u128::MAX)));
    let flattened = |key| Flattened {
        inner: BTreeMap::from([(key, 1)]),
    };
    assert!(!parser_accepts(flattened(1)));
    assert!(echoes(&Even(2), 0) && !parser_accepts(Even(1)));
    assert!(parser_accepts(Borrowing("plain".into())));
    assert!(!parser_accepts(Borrowing("with\nan escape".into())));
    let raw = ron::value::RawValue::from_boxed_ron("(1)".into()).unwrap();
    assert!(parser_accepts(raw));
}

#[test]
fn elements_that_swallow_errors_or_read_nothing_are_left_to_the_parser() {
    #[derive(Serialize, Deserialize)]
    #[serde(transparent)]
    struct Lenient(#[serde(deserialize_with = "or_default")] u8);
    fn or_default<'de, D: serde::Deserializer<'de>>(from: D) -> Result<u8, D::Error> {
        let any = ron::Value::deserialize(from).ok();
        Ok(any.and_then(|any| any.into_rust().ok()).unwrap_or(0))
    }
    #[derive(Serialize, Deserialize)]
    #[serde(transparent)]
    struct Deaf(#[serde(deserialize_with = "nothing")] u8);
    fn nothing<'de, D: serde::Deserializer<'de>>(_: D) -> Result<u8, D::Error> {
        Ok(0)
    }

    assert_eq!(&*encode(&vec![Lenient(1), Lenient(2)]).unwrap(), "[1,2]");
    assert!(encode(&vec![Deaf(1), Deaf(2)]).is_err());
}
