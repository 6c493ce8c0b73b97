//! The table's columns, which come from the table of fields, and a row group of them.

use std::io::Write;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use hk_event::decode::SizeCounter;
use hk_event::{Event, Field, Process, Type, ValueRef, Visitor, json};
use parquet::errors::Result;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;
use rustc_hash::FxHashMap;

use super::column::{Chunk, Column};

/// A row group ends with this many rows, or when its events take this much memory.
const MAX_ROWS: usize = 65_536;
const MAX_BYTES: usize = 48 << 20;

/// The columns after the fields' own. `extra` is a JSON object of the fields that have no column.
const ADDED: [(&str, Type); 3] =
    [("remote_ip", Type::Word), ("remote_port", Type::Number), ("extra", Type::Text)];
/// The columns that get no dictionary, since nearly every row has another value.
const PLAIN: [&str; 7] = ["time", "mono", "cursor", "args", "call_id", "message", "extra"];
const NONE: u32 = u32::MAX;

/// Whether a field has a column. The host has none, since it is in a folder's name.
const fn has_column(field: Field) -> bool {
    !matches!(field, Field::Host) && !field.is_rare()
}

/// The index of a field's column. The rare fields come last, so only `Host` shifts the indices.
const fn place(field: Field) -> usize {
    field as usize - (field as usize > Field::Host as usize) as usize
}

fn columns() -> impl Iterator<Item = (&'static str, Type)> {
    let fields = Field::ALL.iter().filter(|&&field| has_column(field));
    fields.map(|field| (field.name(), field.of_type())).chain(ADDED)
}

static SCHEMA: LazyLock<SchemaDescriptor> = LazyLock::new(|| {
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
    let schema = parquet::schema::parser::parse_message_type(&text);
    SchemaDescriptor::new(schema.expect("it is made from the table of fields").into())
});

pub fn start_file<W: Write + Send>(out: W) -> Result<SerializedFileWriter<W>> {
    SerializedFileWriter::new(out, SCHEMA.root_schema_ptr(), Arc::default())
}

pub fn append(
    chunks: Vec<Chunk>,
    file: &mut SerializedFileWriter<impl Write + Send>,
) -> Result<()> {
    let mut group = file.next_row_group()?;
    chunks.into_iter().try_for_each(|(bytes, closed)| group.append_column(&bytes, closed))?;
    group.close().map(drop)
}

/// The descriptions of a group's processes. Each is looked up in the dictionaries once.
#[derive(Default)]
struct Processes {
    /// By each description's address: its number, and whether one of its texts is not UTF-8.
    known: FxHashMap<usize, (Arc<Process>, u32, bool)>,
    /// The number of each row's description, or `NONE`.
    numbers: Vec<u32>,
    /// For each column and description, the range of `indices` that holds its value.
    cells: Vec<Vec<Option<Range<usize>>>>,
    indices: Vec<u32>,
}

/// Rows that wait to be written.
pub struct RowGroup {
    columns: Vec<Column>,
    processes: Processes,
    pub rows: usize,
    /// Roughly the memory that the rows' events took.
    bytes: usize,
    sizes: SizeCounter,
    scratch: Vec<u8>,
}

impl RowGroup {
    pub fn new() -> Self {
        let columns = columns().map(|(name, of_type)| Column::new(of_type, PLAIN.contains(&name)));
        let columns = Vec::from_iter(columns);
        let processes =
            Processes { cells: vec![Vec::new(); columns.len()], ..Processes::default() };
        Self {
            columns,
            processes,
            rows: 0,
            bytes: 0,
            sizes: SizeCounter::default(),
            scratch: Vec::new(),
        }
    }

    pub fn is_full(&self) -> bool {
        self.rows >= MAX_ROWS || self.bytes >= MAX_BYTES
    }

    pub fn push(&mut self, event: &Event) {
        self.bytes += self.sizes.measure(event);
        let Self { columns, processes, rows, scratch, .. } = self;
        scratch.clear();
        processes.numbers.push(NONE);
        let mut row = Row { columns, processes, number: *rows, extra: json::Object::new(scratch) };
        event.visit(&mut row);
        if !row.extra.is_empty() {
            row.extra.finish();
        }
        let [.., remote_ip, remote_port, extra] = &mut columns[..] else { return };
        if !scratch.is_empty() {
            extra.put(*rows, ValueRef::Text(scratch));
        }
        if let Some(remote) = event.socket.as_ref().and_then(|socket| socket.remote) {
            scratch.clear();
            hk_event::write_ip(remote.ip().to_canonical(), scratch);
            remote_ip.put(*rows, ValueRef::Text(scratch));
            remote_port.put(*rows, ValueRef::Number(remote.port().into()));
        }
        *rows += 1;
    }

    /// Returns the columns' pages, and is then empty.
    pub fn finish(&mut self) -> Result<Vec<Chunk>> {
        let Processes { known, numbers, cells, indices } = &mut self.processes;
        for (column, cells) in self.columns.iter_mut().zip(cells).filter(|(_, it)| !it.is_empty()) {
            for (row, &number) in numbers.iter().enumerate() {
                if let Some(Some(cell)) = cells.get(number as usize) {
                    column.put_known(row, &indices[cell.clone()]);
                }
            }
            cells.clear();
        }
        self.bytes = 0;
        known.clear();
        numbers.clear();
        indices.clear();
        let (rows, columns) = (std::mem::take(&mut self.rows), self.columns.iter_mut());
        let described = columns.zip(SCHEMA.columns());
        described.map(|(column, it)| column.finish(rows, it.clone(), &mut self.scratch)).collect()
    }
}

/// The row that is being added.
struct Row<'a> {
    columns: &'a mut [Column],
    processes: &'a mut Processes,
    number: usize,
    extra: json::Object<'a>,
}

impl<'e> Visitor<'e> for Row<'_> {
    #[inline(always)]
    fn field(&mut self, field: Field, value: ValueRef<'e>) {
        match has_column(field).then(|| &mut self.columns[place(field)]) {
            // Only a stored field can come twice, or with another type.
            Some(column)
                if !field.is_stored() || (column.rows <= self.number && column.fits(value)) =>
            {
                column.put(self.number, value);
                if std::mem::take(&mut column.is_lossy) {
                    self.extra.exact_bytes(field.name(), value);
                }
            }
            _ if field == Field::Host => {}
            _ => self.extra.member(field.name(), value),
        }
    }

    fn unlisted(&mut self, name: &'e str, value: ValueRef<'e>) {
        self.extra.member(name, value);
    }

    #[inline]
    fn process(&mut self, process: &'e Arc<Process>) {
        let Processes { known, numbers, cells, indices } = &mut *self.processes;
        let next = known.len();
        let &mut (_, number, is_lossy) =
            known.entry(Arc::as_ptr(process).addr()).or_insert_with(|| {
                let mut is_lossy = false;
                process.visit(&mut Each(|field, value| {
                    let (column, start) = (&mut self.columns[place(field)], indices.len());
                    column.look_up(value, indices);
                    is_lossy |= std::mem::take(&mut column.is_lossy);
                    cells[place(field)].resize(next, None);
                    cells[place(field)].push(Some(start..indices.len()));
                }));
                (process.clone(), next as u32, is_lossy)
            });
        numbers[self.number] = number;
        if is_lossy {
            process.visit(&mut Each(|field: Field, value| {
                self.extra.exact_bytes(field.name(), value)
            }));
        }
    }
}

/// Visits a process, which has no unlisted fields.
struct Each<F>(F);

impl<'e, F: FnMut(Field, ValueRef<'e>)> Visitor<'e> for Each<F> {
    fn field(&mut self, field: Field, value: ValueRef<'e>) {
        self.0(field, value);
    }

    fn unlisted(&mut self, _: &'e str, _: ValueRef<'e>) {}
}
