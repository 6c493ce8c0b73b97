//! The table's columns. They are filled from the JSON record, so the two never disagree.

use std::io::Write;
use std::sync::Arc;

use hk_event::{Event, json};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, Int64Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;
use serde_json::{Map, Value};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Time,
    Text,
    Number,
    Flag,
    Texts,
    Numbers,
}

/// `host` and `day` are in the folders' names. `extra` is a JSON object of all other fields.
const COLUMNS: &[(Form, &str)] = &[
    (Form::Time, "time"),
    (Form::Text, "host_id origin cursor kind event"),
    (Form::Number, "boot mono pid tid ppid uid euid gid egid auid session"),
    (Form::Text, "user login_user comm exe cwd tty container syscall call_id errno denied_by op"),
    (Form::Numbers, "args"),
    (Form::Number, "ret inode lost"),
    (Form::Texts, "argv"),
    (Form::Text, "path path2 message proto local remote remote_ip"),
    (Form::Number, "remote_port"),
    (Form::Text, "account address result key sha256"),
    (Form::Flag, "verified truncated redacted in_doubt time_suspect"),
    (Form::Text, "extra"),
];

fn columns() -> impl Iterator<Item = (Form, &'static str)> {
    COLUMNS.iter().flat_map(|&(form, names)| names.split(' ').map(move |name| (form, name)))
}

pub fn schema() -> Result<Arc<Type>> {
    let list = |name, element| {
        format!("optional group {name} (LIST) {{ repeated group list {{ required {element}; }} }}")
    };
    let declare = |(form, name)| match form {
        // Spark cannot read nanoseconds. `mono` has them.
        Form::Time => format!("optional int64 {name} (TIMESTAMP(MICROS,true));"),
        Form::Text => format!("optional binary {name} (STRING);"),
        Form::Number => format!("optional int64 {name};"),
        Form::Flag => format!("optional boolean {name};"),
        Form::Texts => list(name, "binary element (STRING)"),
        Form::Numbers => list(name, "int64 element"),
    };
    let text = format!("message record {{ {} }}", columns().map(declare).collect::<String>());
    parquet::schema::parser::parse_message_type(&text).map(Arc::new)
}

struct Column {
    form: Form,
    name: &'static str,
    /// Parquet's levels: how much of each value is present, and whether it continues a list.
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    texts: Vec<ByteArray>,
    numbers: Vec<i64>,
    flags: Vec<bool>,
}

impl Column {
    fn new((form, name): (Form, &'static str)) -> Self {
        let (definitions, repetitions, texts, numbers, flags) = Default::default();
        Self { form, name, definitions, repetitions, texts, numbers, flags }
    }

    /// Takes this column's member out of the record, unless it has another type.
    fn take(&mut self, record: &mut Map<String, Value>) {
        let fits = record.get(self.name).is_some_and(|value| match self.form {
            Form::Text => value.is_string(),
            Form::Time | Form::Number => value.is_number(),
            Form::Flag => value.is_boolean(),
            Form::Texts | Form::Numbers => value.is_array(),
        });
        match fits.then(|| record.remove(self.name)).flatten() {
            None if self.form == Form::Flag => self.push(1, 0, false.into()),
            None => self.push(0, 0, Value::Null),
            Some(Value::Array(items)) if items.is_empty() => self.push(1, 0, Value::Null),
            Some(Value::Array(items)) => {
                for (index, item) in items.into_iter().enumerate() {
                    self.push(2, (index > 0).into(), item);
                }
            }
            Some(value) => self.push(1, 0, value),
        }
    }

    fn push(&mut self, definition: i16, repetition: i16, value: Value) {
        self.definitions.push(definition);
        self.repetitions.push(repetition);
        match value {
            Value::String(text) => self.texts.push(text.into_bytes().into()),
            // A register keeps its bits, so that -1 reads as -1.
            Value::Number(n) => {
                self.numbers.extend(n.as_u64().map(u64::cast_signed).or(n.as_i64()))
            }
            Value::Bool(flag) => self.flags.push(flag),
            _ => {}
        }
    }
}

/// Rows that wait to be written.
pub struct RowGroup {
    columns: Vec<Column>,
    /// Of their JSON, as a measure of the memory that they take.
    pub bytes: usize,
}

impl RowGroup {
    pub fn new() -> Self {
        Self { columns: columns().map(Column::new).collect(), bytes: 0 }
    }

    pub fn push(&mut self, event: &Event) -> serde_json::Result<()> {
        let mut line = Vec::with_capacity(1024);
        json::write(event, &mut line);
        self.bytes += line.len();
        let mut record: Map<String, Value> = serde_json::from_slice(&line)?;
        record.remove("host");
        record.insert("time".into(), event.time.div_euclid(1000).into());
        if let Some(remote) = event.socket.as_ref().and_then(|socket| socket.remote) {
            record.insert("remote_ip".into(), remote.ip().to_canonical().to_string().into());
            record.insert("remote_port".into(), remote.port().into());
        }
        for column in &mut self.columns {
            if column.name == "extra" && !record.is_empty() {
                record.insert("extra".into(), serde_json::to_string(&record)?.into());
            }
            column.take(&mut record);
        }
        Ok(())
    }

    pub fn write(self, file: &mut SerializedFileWriter<impl Write + Send>) -> Result<()> {
        let mut group = file.next_row_group()?;
        for column in self.columns {
            let missing = || ParquetError::General(format!("the schema lacks {}", column.name));
            let mut writer = group.next_column()?.ok_or_else(missing)?;
            let (defined, repeated) =
                (Some(&column.definitions[..]), Some(&column.repetitions[..]));
            match column.form {
                Form::Text | Form::Texts => {
                    writer.typed::<ByteArrayType>().write_batch(&column.texts, defined, repeated)
                }
                Form::Time | Form::Number | Form::Numbers => {
                    writer.typed::<Int64Type>().write_batch(&column.numbers, defined, repeated)
                }
                Form::Flag => {
                    writer.typed::<BoolType>().write_batch(&column.flags, defined, repeated)
                }
            }?;
            writer.close()?;
        }
        group.close().map(drop)
    }
}
