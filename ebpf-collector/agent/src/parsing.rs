//! Answers the module's questions, and finds the calls and returns of programs that are to be traced.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;
use std::thread;

use anyhow::Context;
use hk_module::parsing::{Answer, Format, Jump, MAX_SITES, Question, Site};
use object::elf::{EM_AARCH64, FileHeader64, SHF_EXECINSTR};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian, ReadCache};
use zerocopy::IntoBytes;

use crate::processes::Processes;
use crate::{accounts, containers};

const MAX_CODE_BYTES: u64 = 16 << 20;

/// Answers the module's questions, for as long as the process lives.
pub fn serve(device: &File) -> io::Result<()> {
    let processes = Processes::mount().context("containers will have no names: cannot mount /proc");
    let processes = &processes.inspect_err(crate::complain);
    thread::scope(|scope| {
        loop {
            let mut question = Question::default();
            // SAFETY: this request writes one `Question` through the pointer.
            if unsafe {
                libc::ioctl(device.as_raw_fd(), hk_module::NEXT_QUESTION as _, &raw mut question)
            } < 0
            {
                match io::Error::last_os_error() {
                    error if error.kind() == ErrorKind::Interrupted => continue,
                    error => return Err(error),
                }
            }
            let has_file =
                matches!(Format::from_code(question.format), Some(Format::Passwd | Format::Elf));
            // SAFETY: the descriptor is new, and nothing else uses it.
            let file = has_file.then(|| unsafe { File::from_raw_fd(question.subject) });
            // A file system that never answers must not hold up the next question. If there is no
            // thread to be had, the module gives up waiting.
            _ = thread::Builder::new().spawn_scoped(scope, move || {
                answer(device, question, file, processes.as_ref().ok())
            });
        }
    })
}

fn answer(device: &File, question: Question, file: Option<File>, processes: Option<&Processes>) {
    let id = question.subject as u32;
    let bytes = match (Format::from_code(question.format), &file, processes) {
        (Some(Format::Passwd), Some(file), _) => Some(accounts::read(file).as_bytes().to_vec()),
        (Some(Format::Elf), Some(file), _) => {
            sites(OwnPosition { file, position: 0 }).map(|sites| sites.as_bytes().to_vec())
        }
        (Some(Format::Container), _, Some(processes)) => containers::describe(processes, id),
        (Some(Format::Directory), _, Some(processes)) => {
            accounts::ask_directory(processes, id).map(|user| user.as_bytes().to_vec())
        }
        _ => None,
    };
    let bytes = bytes.unwrap_or_default();
    let answer =
        Answer { serial: question.serial, bytes: bytes.as_ptr() as u64, len: bytes.len() as u64 };
    // SAFETY: this request reads an `Answer` and its bytes, which outlive the call.
    unsafe { libc::ioctl(device.as_raw_fd(), hk_module::ANSWER as _, &raw const answer) };
}

/// Reads a file whose own position others share.
struct OwnPosition<'a> {
    file: &'a File,
    position: u64,
}

impl Read for OwnPosition<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.position).inspect(|&len| self.position += len as u64)
    }
}

impl Seek for OwnPosition<'_> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        let (start, distance) = match to {
            io::SeekFrom::Start(position) => (position, 0),
            io::SeekFrom::Current(distance) => (self.position, distance),
            io::SeekFrom::End(distance) => (self.file.metadata()?.len(), distance),
        };
        self.position = start.checked_add_signed(distance).ok_or(ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// The calls and returns of an arm64 program, by its section headers, which `strip` keeps. An
/// executable segment holds constants too, and a breakpoint in one would change the program.
fn sites(file: impl Read + Seek) -> Option<Vec<Site>> {
    let (data, order) = (&ReadCache::new(file), LittleEndian);
    let header = FileHeader64::<LittleEndian>::parse(data).ok()?;
    // With a count of zero, the file could claim any number of sections elsewhere.
    if header.e_machine(order) != EM_AARCH64 || header.e_shnum(order) == 0 {
        return None;
    }
    let sections = header.section_headers(order, data).ok()?.iter();
    let code = sections.filter(|section| section.sh_flags(order) & u64::from(SHF_EXECINSTR) != 0);
    let range = |section: &object::elf::SectionHeader64<_>| {
        let (start, len) = section.file_range(order)?;
        let end = start
            .checked_add(len)
            .filter(|&end| end <= i32::MAX as u64 && (start | len) % 4 == 0)?;
        Some(start..end)
    };
    let mut ranges = code.map(range).collect::<Option<Vec<_>>>()?;
    ranges.sort_by_key(|range| range.start);
    let span = ranges.first()?.start..ranges.last()?.end;
    if span.end - span.start > MAX_CODE_BYTES
        || !ranges.is_sorted_by(|one, next| one.end <= next.start)
    {
        return None;
    }
    let mut sites = Vec::new();
    for range in ranges {
        let words =
            object::ReadRef::read_bytes_at(data, range.start, range.end - range.start).ok()?;
        for (offset, &word) in range.step_by(4).zip(words.as_chunks().0) {
            let Some((jump, operand)) = decode(u32::from_le_bytes(word)) else { continue };
            // A constant among the instructions seldom also points at one.
            if jump != Jump::DirectCall
                || span.contains(&offset.wrapping_add_signed(operand.into()))
            {
                sites.push(Site { offset: offset as u32, jump: jump as u32, operand });
            }
        }
    }
    (sites.len() <= MAX_SITES).then_some(sites)
}

/// `BL`, `BLR` or `RET`, with its [`Site::operand`].
fn decode(instruction: u32) -> Option<(Jump, i32)> {
    let register = (instruction >> 5 & 31) as i32;
    match (instruction & 0xfc00_0000, instruction & 0xffff_fc1f) {
        (0x9400_0000, _) => Some((Jump::DirectCall, (instruction << 6) as i32 >> 4)),
        (_, 0xd63f_0000) => Some((Jump::IndirectCall, register)),
        (_, 0xd65f_0000) => Some((Jump::Return, register)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A header, the code, a constant that looks like a return, and one section header.
    fn program(code: &[u32]) -> Vec<u8> {
        let len = 4 * code.len() as u64;
        let header =
            [0x01_0102_464c_457f, 0, 0x1_00b7_0003, 0, 0, 72 + len, 64 << 32, 64 << 16 | 1 << 32];
        let section = [1 << 32, 6, 0, 64, len, 0, 4, 0u64];
        [header.as_bytes(), code.as_bytes(), 0xd65f_03c0u64.as_bytes(), section.as_bytes()].concat()
    }

    const CODE: [u32; 6] = [0xd503_201f, 0x97ff_ffff, 0xd63f_0060, 0xd65f_03c0, 0x9400_1000, 0];

    #[test]
    fn calls_and_returns_are_found_in_code_and_nowhere_else() {
        let found = sites(io::Cursor::new(program(&CODE))).unwrap();
        let found = Vec::from_iter(found.iter().map(|site| (site.offset, site.jump, site.operand)));
        assert_eq!(found, [(68, 0, -4), (72, 1, 3), (76, 2, 30)]);
    }

    #[test]
    fn a_damaged_program_is_refused_or_read_within_its_bytes() {
        let whole = program(&CODE);
        assert!((0..whole.len()).all(|len| sites(io::Cursor::new(&whole[..len])).is_none()));
        for at in 0..whole.len() {
            let mut damaged = whole.clone();
            damaged[at] ^= 0xf0;
            let found = sites(io::Cursor::new(damaged)).unwrap_or_default();
            assert!(found.iter().all(|site| (site.offset as usize) < whole.len()));
        }
    }
}
