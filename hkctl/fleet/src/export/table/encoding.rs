//! Parquet's hybrid of run-length encoding and bit packing, for levels and dictionary indices.

fn varint(mut number: usize, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Appends a run of `count` copies of a value of up to eight bits.
#[inline]
fn run(value: u8, count: usize, out: &mut Vec<u8>) {
    varint(count << 1, out);
    out.push(value);
}

/// Appends content after its 32-bit length, as Parquet stores levels and texts.
#[inline]
pub fn sized(out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(&[0; size_of::<u32>()]);
    let start = out.len();
    content(out);
    let len = (out.len() - start) as u32;
    out[start - size_of::<u32>()..start].copy_from_slice(&len.to_le_bytes());
}

/// A bit for each row.
#[derive(Default)]
pub struct Bits {
    bytes: Vec<u8>,
    pub count: usize,
}

impl Bits {
    #[inline]
    pub fn set(&mut self, row: usize) {
        if self.bytes.len() <= row / 8 {
            self.bytes.resize(row / 8 + 64, 0);
        }
        self.bytes[row / 8] |= 1 << (row % 8);
        self.count += 1;
    }

    pub fn write_values(&mut self, rows: usize, out: &mut Vec<u8>) {
        self.bytes.resize(rows.div_ceil(8), 0);
        out.append(&mut self.bytes);
        self.count = 0;
    }

    pub fn write_levels(&mut self, rows: usize, out: &mut Vec<u8>) {
        sized(out, |out| match self.count {
            count if count == 0 || count == rows => run((count > 0).into(), rows, out),
            _ => {
                varint(rows.div_ceil(8) << 1 | 1, out);
                self.write_values(rows, out);
            }
        });
        self.bytes.clear();
        self.count = 0;
    }
}

/// A list column's repetition or definition levels, run-length encoded.
#[derive(Default)]
pub struct Runs {
    bytes: Vec<u8>,
    last: (u8, usize),
    pub count: usize,
}

impl Runs {
    #[inline]
    pub fn push(&mut self, level: u8, count: usize) {
        if count > 0 && self.last.0 != level {
            self.close();
            self.last.0 = level;
        }
        (self.last.1, self.count) = (self.last.1 + count, self.count + count);
    }

    #[inline]
    fn close(&mut self) {
        if let count @ 1.. = std::mem::take(&mut self.last.1) {
            run(self.last.0, count, &mut self.bytes);
        }
    }

    pub fn write_levels(&mut self, out: &mut Vec<u8>) {
        self.close();
        sized(out, |out| out.append(&mut self.bytes));
        self.count = 0;
    }
}

/// Appends the indices into a dictionary of `entries` values. Their width is rounded up so that
/// they align with bytes, and repeats compress.
pub fn write_indices(indices: &[u32], entries: usize, out: &mut Vec<u8>) {
    if entries == 1 {
        out.push(1);
        return run(0, indices.len(), out);
    }
    let width = match (entries - 1).ilog2() + 1 {
        bits @ ..=8 => bits.next_power_of_two(),
        bits => bits.next_multiple_of(8),
    } as usize;
    let groups = indices.len().div_ceil(8);
    out.push(width as u8);
    varint(groups << 1 | 1, out);
    let end = out.len() + groups * width;
    match width {
        ..8 => out.extend(
            indices
                .chunks(8 / width)
                .map(|some| some.iter().rev().fold(0, |byte, &index| byte << width | index as u8)),
        ),
        8 => out.extend(indices.iter().map(|&index| index as u8)),
        16 => out.extend(indices.iter().flat_map(|&index| (index as u16).to_le_bytes())),
        _ => indices.iter().for_each(|index| out.extend(&index.to_le_bytes()[..width / 8])),
    }
    out.resize(end, 0);
}
