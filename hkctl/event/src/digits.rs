//! Numbers as text.
//!
//! A line has some twenty numbers. `itoa` copies each one with a call of `memcpy`, which took a sixth
//! of the time of printing JSON, so these store eight digits at once and then cut the excess.

const EIGHT_DIGITS: u64 = 100_000_000;
const ZEROS: u64 = u64::from_le_bytes(*b"00000000");

/// The eight decimal digits of a number below 10^8, a byte each and the first one lowest.
#[inline(always)]
fn spread(number: u64) -> u64 {
    // Each step divides all parts at once, by multiplying.
    let fours = (number / 10_000) | ((number % 10_000) << 32);
    let hundreds = (fours.wrapping_mul(10_486) >> 20) & 0x7f_0000_007f;
    let twos = (fours.wrapping_sub(hundreds.wrapping_mul(100)) << 16) | hundreds;
    let tens = (twos.wrapping_mul(103) >> 10) & 0x000f_000f_000f_000f;
    (twos.wrapping_sub(tens.wrapping_mul(10)) << 8) | tens
}

/// The last eight digits of a number, with leading zeros.
#[inline(always)]
pub(crate) fn last_eight(number: u64) -> [u8; 8] {
    (spread(number % EIGHT_DIGITS) | ZEROS).to_le_bytes()
}

#[inline(always)]
pub(crate) fn decimal(number: u64, out: &mut Vec<u8>) {
    match number {
        ..10 => out.push(b'0' + number as u8),
        _ => several(number, out),
    }
}

fn several(number: u64, out: &mut Vec<u8>) {
    if number >= EIGHT_DIGITS {
        decimal(number / EIGHT_DIGITS, out);
        return out.extend_from_slice(&last_eight(number));
    }
    let digits = spread(number);
    let zeros = digits.trailing_zeros() as usize / 8;
    let end = out.len() + 8 - zeros;
    out.extend_from_slice(&((digits | ZEROS) >> (8 * zeros)).to_le_bytes());
    out.truncate(end);
}

#[inline(always)]
pub(crate) fn signed(number: i64, out: &mut Vec<u8>) {
    if number < 0 {
        out.push(b'-');
    }
    decimal(number.unsigned_abs(), out);
}

#[inline(always)]
fn nibble(bits: u8) -> u8 {
    b"0123456789abcdef"[usize::from(bits & 15)]
}

/// Appends a number in hexadecimal, after `0x`.
pub(crate) fn address(address: u64, out: &mut Vec<u8>) {
    let zeros = (address | 1).leading_zeros() as usize / 4;
    let (shifted, end) = (address << (4 * zeros), out.len() + 18 - zeros);
    out.extend_from_slice(b"0x");
    out.extend_from_slice(&std::array::from_fn::<_, 16, _>(|place| {
        nibble((shifted >> (60 - 4 * place)) as u8)
    }));
    out.truncate(end);
}

pub(crate) fn hex(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend(bytes.iter().flat_map(|&byte| [nibble(byte >> 4), nibble(byte)]));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_as_the_standard_library_writes_them() {
        let edges = (0..20).flat_map(|power| [10_u64.pow(power) - 1, 10_u64.pow(power)]);
        let spaced =
            (0..20_000_u64).flat_map(|n| [n, n * 10_001, n.wrapping_mul(0x9e37_79b9_7f4a_7c15)]);
        for number in edges.chain(spaced).chain([u64::MAX, 1 << 63]) {
            let mut out = b" ".to_vec();
            decimal(number, &mut out);
            signed(number.cast_signed(), &mut out);
            address(number, &mut out);
            assert_eq!(out, format!(" {number}{}{number:#x}", number.cast_signed()).as_bytes());
        }
    }
}
