//! The table's columns, which come from the table of fields.

use std::io::Write;
use std::sync::Arc;

use hk_event::{Event, Field, Type, ValueRef, Visitor, json};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, Int64Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type as Schema;

/// These follow the fields' own columns. `extra` is a JSON object of the fields that have none.
const ADDED: [(&str, Type); 3] =
    [("remote_ip", Type::Word), ("remote_port", Type::Number), ("extra", Type::Text)];

/// What a value takes in memory, besides its text.
const VALUE_BYTES: usize = 16;

/// The host is in a folder's name.
fn has_column(field: Field) -> bool {
    field != Field::Host && !field.is_rare()
}

fn columns() -> impl Iterator<Item = (&'static str, Type)> {
    let fields = Field::ALL.iter().filter(|&&field| has_column(field));
    fields.map(|field| (field.name(), field.of_type())).chain(ADDED)
}

pub fn schema() -> Result<Arc<Schema>> {
    let list = |name, element| {
        format!("optional group {name} (LIST) {{ repeated group list {{ required {element}; }} }}")
    };
    let declare = |(name, of_type)| match of_type {
        // Spark cannot read nanoseconds. `mono` has them.
        Type::Time => format!("optional int64 {name} (TIMESTAMP(MICROS,true));"),
        Type::Word | Type::Name | Type::Text | Type::Object => {
            format!("optional binary {name} (STRING);")
        }
        Type::Number => format!("optional int64 {name};"),
        Type::Flag => format!("optional boolean {name};"),
        Type::Words | Type::Texts => list(name, "binary element (STRING)"),
        Type::Numbers => list(name, "int64 element"),
    };
    let text = format!("message record {{ {} }}", columns().map(declare).collect::<String>());
    parquet::schema::parser::parse_message_type(&text).map(Arc::new)
}

struct Column {
    name: &'static str,
    of_type: Type,
    /// How many rows it has. Those with no value are added only when a later one has a value.
    rows: usize,
    /// Parquet's levels: how much of each value is present, and whether it continues a list.
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    texts: Vec<ByteArray>,
    numbers: Vec<i64>,
    flags: Vec<bool>,
}

impl Column {
    fn new((name, of_type): (&'static str, Type)) -> Self {
        let (definitions, repetitions, texts, numbers, flags) = Default::default();
        Self { name, of_type, rows: 0, definitions, repetitions, texts, numbers, flags }
    }

    fn is_list(&self) -> bool {
        matches!(self.of_type, Type::Numbers | Type::Words | Type::Texts)
    }

    /// A field of the monitor's or the daemon's may have a name that is taken, with another type.
    fn fits(&self, value: ValueRef<'_>) -> bool {
        match value {
            ValueRef::Number(_) | ValueRef::Signed(_) => self.of_type == Type::Number,
            ValueRef::Flag(_) => self.of_type == Type::Flag,
            ValueRef::Text(_) | ValueRef::Address(_) | ValueRef::Binary(_) => {
                matches!(self.of_type, Type::Word | Type::Name | Type::Text)
            }
            _ => true,
        }
    }

    /// A flag that is absent is false, and anything else is null.
    fn fill_to(&mut self, row: usize) {
        let len = self.definitions.len() + (row - self.rows);
        self.definitions.resize(len, (self.of_type == Type::Flag).into());
        if self.of_type == Type::Flag {
            self.flags.resize(len, false);
        } else if self.is_list() {
            self.repetitions.resize(len, 0);
        }
        self.rows = row;
    }

    /// Returns how much memory the value takes.
    fn put(&mut self, row: usize, value: ValueRef<'_>) -> usize {
        self.fill_to(row);
        self.rows += 1;
        if !self.is_list() {
            self.definitions.push(1);
            return self.put_item(value);
        }
        let (start, mut bytes) = (self.definitions.len(), 0);
        value.for_each_item(|item| {
            self.repetitions.push((self.definitions.len() > start).into());
            self.definitions.push(2);
            bytes += self.put_item(item);
        });
        if self.definitions.len() == start {
            self.repetitions.push(0);
            self.definitions.push(1);
        }
        bytes
    }

    fn put_item(&mut self, item: ValueRef<'_>) -> usize {
        let mut text = Vec::new();
        match item {
            // A register keeps its bits, so that -1 reads as -1.
            ValueRef::Number(number) => self.numbers.push(number.cast_signed()),
            ValueRef::Signed(number) => self.numbers.push(number),
            ValueRef::Time(nanos) => self.numbers.push(nanos.div_euclid(1000)),
            ValueRef::Flag(flag) => self.flags.push(flag),
            _ => {
                match item {
                    ValueRef::Text(bytes) => text.extend(String::from_utf8_lossy(bytes).as_bytes()),
                    ValueRef::Pairs(_) => json::value(item, &mut text),
                    _ => item.write(&mut text),
                }
                let bytes = text.len() + size_of::<ByteArray>() + VALUE_BYTES;
                self.texts.push(text.into());
                return bytes;
            }
        }
        VALUE_BYTES
    }
}

/// Rows that wait to be written.
pub struct RowGroup {
    columns: Vec<Column>,
    /// Each field's place among the columns.
    places: Vec<Option<usize>>,
    rows: usize,
    /// Roughly, the memory that they take.
    pub bytes: usize,
}

impl RowGroup {
    pub fn new() -> Self {
        let place = |field: &Field| columns().position(|(name, _)| name == field.name());
        let places = Field::ALL.iter().map(place).collect();
        Self { columns: columns().map(Column::new).collect(), places, rows: 0, bytes: 0 }
    }

    pub fn push(&mut self, event: &Event) {
        let mut extra = Vec::new();
        let mut row = Row { group: self, extra: json::Object::new(&mut extra) };
        event.visit(&mut row);
        if !row.extra.is_empty() {
            row.extra.finish();
        }
        let [.., remote_ip, remote_port, extras] = &mut self.columns[..] else { return };
        if let Some(remote) = event.socket.as_ref().and_then(|socket| socket.remote) {
            let ip = remote.ip().to_canonical().to_string();
            self.bytes += remote_ip.put(self.rows, ValueRef::Text(ip.as_bytes()));
            self.bytes += remote_port.put(self.rows, ValueRef::Number(remote.port().into()));
        }
        if !extra.is_empty() {
            self.bytes += extras.put(self.rows, ValueRef::Text(&extra));
        }
        self.rows += 1;
    }

    pub fn write(self, file: &mut SerializedFileWriter<impl Write + Send>) -> Result<()> {
        let mut group = file.next_row_group()?;
        for mut column in self.columns {
            column.fill_to(self.rows);
            let missing = || ParquetError::General(format!("the schema lacks {}", column.name));
            let mut writer = group.next_column()?.ok_or_else(missing)?;
            let defined = Some(&column.definitions[..]);
            let repeated = column.is_list().then_some(&column.repetitions[..]);
            match column.of_type {
                Type::Time | Type::Number | Type::Numbers => {
                    writer.typed::<Int64Type>().write_batch(&column.numbers, defined, repeated)
                }
                Type::Flag => {
                    writer.typed::<BoolType>().write_batch(&column.flags, defined, repeated)
                }
                _ => writer.typed::<ByteArrayType>().write_batch(&column.texts, defined, repeated),
            }?;
            writer.close()?;
        }
        group.close().map(drop)
    }
}

/// The row that is being added.
struct Row<'a> {
    group: &'a mut RowGroup,
    extra: json::Object<'a>,
}

impl<'e> Visitor<'e> for Row<'_> {
    fn field(&mut self, field: Field, value: ValueRef<'e>) {
        let RowGroup { columns, places, rows, bytes } = &mut *self.group;
        match places[field as usize].map(|place| &mut columns[place]) {
            Some(column) if column.rows <= *rows && column.fits(value) => {
                *bytes += column.put(*rows, value);
                self.extra.exact_bytes(field.name(), value);
            }
            _ if field == Field::Host => {}
            _ => self.extra.member(field.name(), value),
        }
    }

    fn unlisted(&mut self, name: &'e str, value: ValueRef<'e>) {
        self.extra.member(name, value);
    }
}
