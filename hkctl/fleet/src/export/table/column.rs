//! One column of a row group, from its values to its pages.
//!
//! The `parquet` crate writes the pages' headers and the file's footer. Its own column writer wants
//! an allocation for each text and a level for each null, and most of this table is null.

use std::ops::Range;

use bytes::Bytes;
use hk_event::{Type, ValueRef, json};
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use rustc_hash::FxHashMap;

use super::encoding::{Bits, Runs, sized, write_indices};

/// The longest text that is stored as a minimum or a maximum in the footer.
const MAX_BOUND_BYTES: usize = 256;
const LENGTH_BYTES: usize = size_of::<u32>();

/// A column's pages, and what the footer says of them.
pub type Chunk = (Bytes, ColumnCloseResult);

pub struct Column {
    pub of_type: Type,
    /// Whether it has no dictionary, since its values seldom repeat.
    is_plain: bool,
    /// How many rows it has. Null rows are added only when a later row has a value.
    pub rows: usize,
    /// The rows that have a value, or for a flag those where it is true.
    present: Bits,
    definitions: Runs,
    repetitions: Runs,
    /// The values in Parquet's plain encoding: all of them, or else those of the dictionary.
    values: Vec<u8>,
    count: usize,
    indices: Vec<u32>,
    /// The dictionary: each entry's index, and for a text whether it is UTF-8.
    texts: FxHashMap<Box<[u8]>, (u32, bool)>,
    numbers: FxHashMap<i64, u32>,
    /// The dictionary's entry that was used last, which saves a lookup.
    last_number: Option<(i64, u32)>,
    last_text: Option<(Range<usize>, u32)>,
    /// Where each text of the dictionary starts.
    starts: Vec<usize>,
    scratch: Vec<u8>,
    /// Whether a text that is not UTF-8 was added since this was last cleared.
    pub is_lossy: bool,
}

impl Column {
    pub fn new(of_type: Type, is_plain: bool) -> Self {
        let (present, definitions, repetitions, values, indices) = Default::default();
        let (texts, numbers, last_number, last_text, starts, scratch) = Default::default();
        Self {
            of_type,
            is_plain,
            rows: 0,
            present,
            definitions,
            repetitions,
            values,
            count: 0,
            indices,
            texts,
            numbers,
            last_number,
            last_text,
            starts,
            scratch,
            is_lossy: false,
        }
    }

    #[inline]
    fn is_list(&self) -> bool {
        matches!(self.of_type, Type::Numbers | Type::Words | Type::Texts)
    }

    fn is_numeric(&self) -> bool {
        matches!(self.of_type, Type::Time | Type::Number | Type::Numbers)
    }

    /// Whether the value has the column's type. A note's field may reuse a name with another type.
    #[inline(always)]
    pub fn fits(&self, value: ValueRef<'_>) -> bool {
        match value {
            ValueRef::Number(_) | ValueRef::Signed(_) => self.of_type == Type::Number,
            ValueRef::Flag(_) => self.of_type == Type::Flag,
            ValueRef::Text(_) | ValueRef::Address(_) | ValueRef::Binary(_) => {
                matches!(self.of_type, Type::Word | Type::Name | Type::Text)
            }
            _ => true,
        }
    }

    #[inline(always)]
    pub fn put(&mut self, row: usize, value: ValueRef<'_>) {
        let mut items = 0;
        match value {
            ValueRef::Flag(false) => return,
            ValueRef::Flag(true) => {}
            ValueRef::Numbers(numbers) => {
                numbers.iter().for_each(|&number| self.put_number(number.cast_signed()));
                items = numbers.len();
            }
            ValueRef::Texts(_) | ValueRef::Bits(..) => value.for_each_item(|item| {
                self.put_item(item);
                items += 1;
            }),
            _ => self.put_item(value),
        }
        self.end_row(row, items);
    }

    /// Enters the value's items in the dictionary, and adds their indices to `out`.
    pub fn look_up(&mut self, value: ValueRef<'_>, out: &mut Vec<u32>) {
        if self.of_type != Type::Flag {
            value.for_each_item(|item| self.put_item(item));
        }
        out.append(&mut self.indices);
    }

    /// Adds a value by the indices that [`Self::look_up`] gave.
    #[inline]
    pub fn put_known(&mut self, row: usize, indices: &[u32]) {
        match indices {
            &[only] => self.indices.push(only),
            _ => self.indices.extend_from_slice(indices),
        }
        self.end_row(row, indices.len());
    }

    #[inline(always)]
    fn end_row(&mut self, row: usize, items: usize) {
        if self.is_list() {
            self.end_list(row, items);
        } else {
            self.present.set(row);
        }
        self.rows = row + 1;
    }

    fn end_list(&mut self, row: usize, items: usize) {
        self.definitions.push(0, row - self.rows);
        self.definitions.push(if items == 0 { 1 } else { 2 }, items.max(1));
        self.repetitions.push(0, row - self.rows + 1);
        self.repetitions.push(1, items.saturating_sub(1));
    }

    #[inline(always)]
    fn put_item(&mut self, item: ValueRef<'_>) {
        match item {
            // A register keeps its bits, so that -1 reads as -1.
            ValueRef::Number(number) => self.put_number(number.cast_signed()),
            ValueRef::Signed(number) => self.put_number(number),
            ValueRef::Time(nanos) => self.put_number(nanos.div_euclid(1000)),
            ValueRef::Text(text) => self.put_text(text),
            _ => self.put_formatted(item),
        }
    }

    #[inline]
    fn put_number(&mut self, number: i64) {
        if self.is_plain {
            return self.values.extend_from_slice(&number.to_le_bytes());
        }
        let index = match self.last_number {
            Some((last, index)) if last == number => index,
            _ => *self.numbers.entry(number).or_insert_with(|| {
                self.values.extend_from_slice(&number.to_le_bytes());
                self.count += 1;
                self.count as u32 - 1
            }),
        };
        self.last_number = Some((number, index));
        self.indices.push(index);
    }

    fn put_formatted(&mut self, item: ValueRef<'_>) {
        let write = |out: &mut Vec<u8>| match item {
            ValueRef::Pairs(_) => json::value(item, out),
            _ => item.write(out),
        };
        if let ValueRef::Pairs(pairs) = item {
            self.is_lossy |= pairs.iter().any(|pair| str::from_utf8(pair).is_err());
        }
        if self.is_plain {
            return sized(&mut self.values, write);
        }
        let mut text = std::mem::take(&mut self.scratch);
        text.clear();
        write(&mut text);
        self.put_text(&text);
        self.scratch = text;
    }

    #[inline]
    fn put_text(&mut self, text: &[u8]) {
        match &self.last_text {
            Some((last, index)) if self.values[last.clone()] == *text => self.indices.push(*index),
            _ => self.put_other_text(text),
        }
    }

    fn put_other_text(&mut self, text: &[u8]) {
        let (index, is_whole) = self.texts.get(text).copied().unwrap_or_else(|| {
            let (start, shown) = (self.values.len(), String::from_utf8_lossy(text));
            sized(&mut self.values, |out| out.extend_from_slice(shown.as_bytes()));
            let entry = (self.count as u32, shown.as_bytes() == text);
            if !self.is_plain {
                self.texts.insert(text.into(), entry);
                self.starts.push(start + LENGTH_BYTES);
                self.count += 1;
            }
            entry
        });
        self.is_lossy |= !is_whole;
        if !self.is_plain {
            let start = self.starts[index as usize];
            self.last_text = is_whole.then_some((start..start + text.len(), index));
            self.indices.push(index);
        }
    }

    /// The minimum, the maximum and the count of nulls, which let a reader skip a row group.
    fn statistics(&self, nulls: Option<u64>) -> Option<Statistics> {
        if self.is_numeric() {
            let numbers = self.values.as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes));
            return Some(Statistics::int64(
                numbers.clone().min(),
                numbers.max(),
                None,
                nulls,
                false,
            ));
        }
        let ends = self.starts.iter().skip(1).map(|start| start - LENGTH_BYTES);
        let texts = self.starts.iter().zip(ends.chain([self.values.len()]));
        let texts = texts.map(|(&start, end)| &self.values[start..end]);
        let bounds = [texts.clone().min(), texts.max()];
        let is_short = bounds.iter().flatten().all(|text| text.len() <= MAX_BOUND_BYTES);
        let [min, max] =
            bounds.map(|text| text.filter(|_| is_short).map(|text| text.to_vec().into()));
        (self.of_type != Type::Flag).then(|| Statistics::byte_array(min, max, None, nulls, false))
    }

    /// Makes the column's pages for this many rows, and empties it. `page` is a scratch buffer.
    pub fn finish(
        &mut self,
        rows: usize,
        column: ColumnDescPtr,
        page: &mut Vec<u8>,
    ) -> Result<Chunk> {
        let statistics =
            self.statistics((!self.is_list()).then_some((rows - self.present.count) as u64));
        let levels = self.write_levels(rows, page);
        let mut bytes = TrackedWrite::new(Vec::new());
        let mut pages = SerializedPageWriter::new(&mut bytes);
        let (mut snappy, mut plain_bytes, mut encodings) =
            (snap::raw::Encoder::new(), 0, vec![Encoding::RLE, Encoding::PLAIN]);
        let mut write = |content: &[u8], page: &dyn Fn(Bytes) -> Page| {
            let packed =
                snappy.compress_vec(content).map_err(|it| ParquetError::External(it.into()))?;
            let written =
                pages.write_page(CompressedPage::new(page(packed.into()), content.len()))?;
            plain_bytes += written.uncompressed_size;
            Ok::<_, ParquetError>(written.offset as i64)
        };
        let (mut encoding, mut dictionary) = (Encoding::PLAIN, None);
        if self.count > 0 {
            let num_values = self.count as u32;
            let entries =
                |buf| Page::DictionaryPage { buf, num_values, encoding, is_sorted: false };
            dictionary = Some(write(&self.values, &entries)?);
            write_indices(&self.indices, self.count, page);
            encoding = Encoding::RLE_DICTIONARY;
            encodings.push(encoding);
        } else {
            page.extend_from_slice(&self.values);
        }
        let data = write(page, &|buf| Page::DataPage {
            buf,
            num_values: levels as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })?;
        let bytes = Bytes::from(bytes.into_inner()?);
        let mut metadata = ColumnChunkMetaData::builder(column)
            .set_compression(Compression::SNAPPY)
            .set_encodings(encodings)
            .set_num_values(levels as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(plain_bytes as i64)
            .set_dictionary_page_offset(dictionary)
            .set_data_page_offset(data);
        if let Some(statistics) = statistics {
            metadata = metadata.set_statistics(statistics);
        }
        self.clear();
        let closed = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: rows as u64,
            metadata: metadata.build()?,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        Ok((bytes, closed))
    }

    /// Starts the page with its levels, and returns their number. A flag that is absent is false.
    fn write_levels(&mut self, rows: usize, page: &mut Vec<u8>) -> usize {
        page.clear();
        if self.is_list() {
            self.definitions.push(0, rows - self.rows);
            self.repetitions.push(0, rows - self.rows);
            let levels = self.definitions.count;
            self.repetitions.write_levels(page);
            self.definitions.write_levels(page);
            return levels;
        }
        if self.of_type == Type::Flag {
            self.definitions.push(1, rows);
            self.definitions.write_levels(page);
            self.present.write_values(rows, page);
        } else {
            self.present.write_levels(rows, page);
        }
        rows
    }

    fn clear(&mut self) {
        (self.rows, self.count, self.last_number, self.last_text) = (0, 0, None, None);
        self.values.clear();
        self.indices.clear();
        self.texts.clear();
        self.numbers.clear();
        self.starts.clear();
    }
}
