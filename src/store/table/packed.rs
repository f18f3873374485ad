//! A backlog's records, each in one allocation. That is under half of what a small record takes as
//! four shared texts in a map.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::str::Chars;
use std::sync::Arc;

use foldhash::HashSet;

use crate::store::Record;

/// A larger record gains little, and costs more to copy out.
const MOST_BYTES: usize = 4096;

/// So many heads are kept once, since all the jobs of a kind have the same.
const MOST_HEADS: usize = 16;

#[derive(Clone, Default)]
pub(super) struct Packed {
    records: HashSet<Pack>,
    heads: Vec<Arc<str>>,
}

/// The id, the head and the state, each after its length, and then the data. Numbers are written
/// as characters. In place of a shared head stands its place, counted from past the longest length.
#[derive(Clone)]
struct Pack(Box<str>);

fn number(text: &mut Chars) -> usize {
    text.next().map_or(0, |number| number as usize)
}

fn take<'a>(text: &mut Chars<'a>, length: usize) -> &'a str {
    let (taken, rest) = text.as_str().split_at(length);
    *text = rest.chars();
    taken
}

fn part<'a>(text: &mut Chars<'a>) -> &'a str {
    let length = number(text);
    take(text, length)
}

impl Packed {
    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn contains(&self, id: &str) -> bool {
        self.records.contains(id)
    }

    pub fn get(&self, id: &str) -> Option<Record> {
        self.records.get(id).map(|pack| self.unpack(pack))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Arc<str>, Record)> {
        (self.records.iter()).map(|pack| (pack.id().into(), self.unpack(pack)))
    }

    pub fn fits(id: &str, record: &Record) -> bool {
        id.len() + record.size() < MOST_BYTES
    }

    /// The record must [fit](Self::fits), and its id be free.
    pub fn insert(&mut self, id: &str, record: &Record) {
        let mut shared = self.heads.iter().position(|head| *head == record.head);
        if shared.is_none() && self.heads.len() < MOST_HEADS {
            shared = Some(self.heads.len());
            self.heads.push(record.head.clone());
        }
        let own_head = (record.head.len(), &*record.head);
        let head = shared.map_or(own_head, |place| (MOST_BYTES + place, ""));
        let parts = [(id.len(), id), head, (record.state.len(), &record.state)].map(|part| {
            let number = char::from_u32(part.0 as u32).expect("a small number is a character");
            (number, part.1)
        });
        let lengths = parts.map(|(number, text)| number.len_utf8() + text.len());
        let mut pack = String::with_capacity(lengths.iter().sum::<usize>() + record.data.len());
        for (number, text) in parts {
            pack.push(number);
            pack.push_str(text);
        }
        pack.push_str(&record.data);
        self.records.insert(Pack(pack.into()));
    }

    pub fn remove(&mut self, id: &str) -> Option<Record> {
        let pack = self.records.take(id)?;
        if let Some(capacity) = super::smaller(self.records.len(), self.records.capacity()) {
            self.records.shrink_to(capacity);
        }
        Some(self.unpack(&pack))
    }

    fn unpack(&self, pack: &Pack) -> Record {
        let text = &mut pack.0.chars();
        part(text);
        let head = match number(text) {
            length @ ..MOST_BYTES => take(text, length).into(),
            place => self.heads[place - MOST_BYTES].clone(),
        };
        Record::new(head, part(text), text.as_str())
    }
}

impl Pack {
    fn id(&self) -> &str {
        part(&mut self.0.chars())
    }
}

impl Borrow<str> for Pack {
    fn borrow(&self) -> &str {
        self.id()
    }
}

impl Hash for Pack {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.id().hash(hasher);
    }
}

impl PartialEq for Pack {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Pack {}
