//! Parses files and looks names up for the module, so that the kernel never has to.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;
use std::thread;

use anyhow::Context;
use hk_record::collector::parsing::{Answer, Format, Question};
use zerocopy::IntoBytes;

use crate::processes::Processes;
use crate::{accounts, containers, sites};

/// Answers the module's questions, for as long as the process lives.
pub fn serve(device: &File) -> io::Result<()> {
    let processes = Processes::mount().context("containers will have no names: cannot mount /proc");
    let processes = &processes.inspect_err(crate::console::complain);
    thread::scope(|scope| {
        loop {
            let mut question = Question::default();
            // SAFETY: this request writes one `Question` through the pointer.
            if unsafe {
                libc::ioctl(
                    device.as_raw_fd(),
                    hk_record::collector::NEXT_QUESTION as _,
                    &raw mut question,
                )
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
            sites::find(OwnPosition { file, position: 0 }).map(|sites| sites.as_bytes().to_vec())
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
    unsafe {
        libc::ioctl(device.as_raw_fd(), hk_record::collector::ANSWER as _, &raw const answer)
    };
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
