//! Answers, as text for people or JSON for scripts. Stored text can never steer the terminal.

use std::time::SystemTime;

use serde_json::Value;

/// Named values, in the order in which people see them.
pub type Fields = Vec<(&'static str, Value)>;

pub enum Answer {
    Table {
        /// The fields that people see. Scripts get all.
        columns: &'static [&'static str],
        rows: Vec<Fields>,
        when_empty: String,
    },
    Item(Fields),
    Done(&'static str),
}

/// The most characters in a table's cell.
const WIDEST: usize = 80;

impl Answer {
    pub fn json(self) -> String {
        let value = match self {
            Self::Table { rows, .. } => rows.into_iter().map(object).collect(),
            Self::Item(fields) => object(fields),
            Self::Done(message) => object(vec![("done", message.into())]),
        };
        // JSON escapes only the ASCII controls. The others can stand only inside strings.
        replace_controls(&value.to_string(), |control| {
            format!("\\u{:04x}", control as u32)
        }) + "\n"
    }

    pub fn for_people(self) -> String {
        match self {
            Self::Table {
                rows, when_empty, ..
            } if rows.is_empty() => escape(&when_empty) + "\n",
            Self::Table { columns, rows, .. } => {
                let cell = |row: &Fields, column| {
                    row.iter()
                        .find(|(name, _)| *name == column)
                        .map(|(_, value)| shorten(text(value)))
                };
                let cells = rows.iter().map(|row| {
                    columns
                        .iter()
                        .filter_map(|column| cell(row, *column))
                        .collect()
                });
                align(
                    std::iter::once(columns.iter().map(|name| name.to_uppercase()).collect())
                        .chain(cells)
                        .collect(),
                )
            }
            Self::Item(fields) => align(
                fields
                    .iter()
                    .flat_map(|(name, value)| lines(name, value))
                    .collect(),
            ),
            Self::Done(message) => format!("{message}\n"),
        }
    }
}

pub fn object(fields: Fields) -> Value {
    fields.into_iter().collect()
}

/// A time in UTC, to the second.
pub fn time(time: SystemTime) -> Value {
    jiff::Timestamp::try_from(time)
        .ok()
        .map(|time| format!("{time:.0}"))
        .into()
}

/// The name of an enum's variant, in lower case.
pub fn word(variant: impl std::fmt::Debug) -> Value {
    format!("{variant:?}").to_lowercase().into()
}

pub fn escape(text: &str) -> String {
    replace_controls(text, |control| control.escape_default().collect())
}

/// Controls here include the marks that reorder text or break lines.
fn replace_controls(text: &str, replace: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\u{061c}'
            | '\u{200e}'
            | '\u{200f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}' => safe += &replace(character),
            _ if character.is_control() => safe += &replace(character),
            _ => safe.push(character),
        }
    }
    safe
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => escape(text),
        Value::Object(fields) => {
            let known = fields.iter().filter(|(_, value)| !value.is_null());
            known
                .map(|(name, value)| format!("{name}: {}", text(value)))
                .collect::<Vec<_>>()
                .join(", ")
        }
        other => escape(&other.to_string()),
    }
}

/// A field as a label and a value, with a line for each item of a list.
fn lines(name: &str, value: &Value) -> Vec<Vec<String>> {
    let items = match value {
        Value::Array(items) if items.is_empty() => &[Value::Null],
        Value::Array(items) => items.as_slice(),
        one => std::slice::from_ref(one),
    };
    let labels = std::iter::once(name.replace('_', " ")).chain(std::iter::repeat(String::new()));
    labels
        .zip(items)
        .map(|(label, item)| vec![label, text(item)])
        .collect()
}

fn shorten(cell: String) -> String {
    match cell.chars().nth(WIDEST) {
        Some(_) => cell.chars().take(WIDEST - 1).chain(['…']).collect(),
        None => cell,
    }
}

fn align(rows: Vec<Vec<String>>) -> String {
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<_> = (0..rows.first().map_or(0, |row| row.len() - 1))
        .map(width)
        .collect();
    let line = |row: &Vec<String>| {
        let padded = row
            .iter()
            .zip(&widths)
            .map(|(cell, &width)| format!("{cell:width$}  "));
        padded
            .chain([format!("{}\n", row[widths.len()])])
            .collect::<String>()
    };
    rows.iter().map(line).collect()
}
