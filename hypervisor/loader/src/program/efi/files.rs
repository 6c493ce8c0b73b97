//! The loader's folder on the partition that it came from. Root can write every file there, so each
//! is read up to a limit, and nothing is run that the firmware has not verified.

use alloc::string::String;
use alloc::vec::Vec;

use hk_abi::image::IMAGE_SIZE_OFFSET;
use hk_platform::{PAGE, Span};
use uefi::boot::{self, AllocateType, LoadImageSource, MemoryType};
use uefi::proto::BootPolicy;
use uefi::proto::device_path::build::{self, DevicePathBuilder};
use uefi::proto::device_path::media::FilePath;
use uefi::proto::device_path::{DevicePath, DevicePathNode};
use uefi::proto::loaded_image::LoadedImage;
use uefi::proto::media::file::{Directory, File, FileAttribute, FileMode, RegularFile};
use uefi::{CStr16, Status, cstr16};

use super::Error;

const KERNEL: &CStr16 = cstr16!(r"\EFI\hitchhiker\vmlinuz");
const INITRAMFS: &CStr16 = cstr16!(r"\EFI\hitchhiker\initrd.img");
const ARGUMENTS: &CStr16 = cstr16!(r"\EFI\hitchhiker\bootargs.env");
const MODULE_KEY: &CStr16 = cstr16!(r"\EFI\hitchhiker\mok.der");
/// A new image, and the empty file which says that it has had its one try.
const NEXT: &CStr16 = cstr16!(r"\EFI\hitchhiker\next.efi");
const TRIED: &CStr16 = cstr16!(r"\EFI\hitchhiker\tried");

const MAX_LINUX_BYTES: u64 = 512 << 20;
const MAX_ARGUMENTS_BYTES: u64 = 2048;
const MAX_MODULE_KEY_BYTES: u64 = 16 << 10;
const KERNEL_ALIGNMENT: u64 = 2 << 20;

pub struct Files(Directory);

impl Files {
    pub fn open() -> Result<Self, Error> {
        let volume = boot::get_image_file_system(boot::image_handle())
            .and_then(|mut file_system| file_system.open_volume());
        volume.map(Self).map_err(|error| Error::NoFileSystem(error.status()))
    }

    pub fn kernel(&mut self) -> Result<Span, Error> {
        // The kernel needs zeroed memory after its file, and its header says how much.
        let mut header = [0; IMAGE_SIZE_OFFSET + 8];
        self.file(KERNEL, MAX_LINUX_BYTES)?.0.read(&mut header).ok();
        let [.., footprint]: [u64; 3] = zerocopy::transmute!(header);
        self.load(KERNEL, footprint.min(MAX_LINUX_BYTES), KERNEL_ALIGNMENT)
    }

    pub fn initramfs(&mut self) -> Result<Span, Error> {
        self.load(INITRAMFS, 0, PAGE)
    }

    pub fn command_line(&mut self) -> Result<String, Error> {
        let text = self.small_file(ARGUMENTS, MAX_ARGUMENTS_BYTES)?;
        hk_loader::uefi::command_line(&text).ok_or(Error::NoArguments(ARGUMENTS))
    }

    /// The certificate of the key that signs modules, or nothing.
    pub fn module_key(&mut self) -> Result<Vec<u8>, Error> {
        if !self.exists(MODULE_KEY) {
            return Ok(Vec::new());
        }
        self.small_file(MODULE_KEY, MAX_MODULE_KEY_BYTES)
    }

    pub fn has_next(&mut self) -> bool {
        self.exists(NEXT)
    }

    /// Starts the new image, if there is one that has not been tried. It returns only on failure.
    pub fn try_next(&mut self) -> Result<(), Error> {
        if !self.has_next() {
            return Ok(());
        }
        if self.exists(TRIED) {
            return Err(Error::Tried(NEXT));
        }
        // Without the mark, an image that fails would be tried for ever.
        let mark = self.0.open(TRIED, FileMode::CreateReadWrite, FileAttribute::empty());
        mark.and_then(|mut mark| mark.flush()).map_err(failed(TRIED))?;
        start(NEXT).map_err(|error| Error::NotStarted(NEXT, error.status()))
    }

    fn exists(&mut self, path: &CStr16) -> bool {
        self.0.open(path, FileMode::Read, FileAttribute::empty()).is_ok()
    }

    /// The open file, and its length.
    fn file(&mut self, path: &'static CStr16, limit: u64) -> Result<(RegularFile, u64), Error> {
        let mut open = || {
            let file = self.0.open(path, FileMode::Read, FileAttribute::empty())?;
            let mut file = file.into_regular_file().ok_or(Status::NOT_FOUND)?;
            file.set_position(RegularFile::END_OF_FILE)?;
            let len = file.get_position()?;
            file.set_position(0).map(|()| (file, len))
        };
        let (file, len) = open().map_err(failed(path))?;
        if len <= limit { Ok((file, len)) } else { Err(Error::Large(path, limit)) }
    }

    fn small_file(&mut self, path: &'static CStr16, limit: u64) -> Result<Vec<u8>, Error> {
        let (mut file, len) = self.file(path, limit)?;
        let mut bytes = alloc::vec![0; len as usize];
        read(&mut file, path, &mut bytes).map(|()| bytes)
    }

    /// Reads a file into new memory of at least `room` bytes.
    fn load(&mut self, path: &'static CStr16, room: u64, alignment: u64) -> Result<Span, Error> {
        let (mut file, len) = self.file(path, MAX_LINUX_BYTES)?;
        let pages = (room.max(len) + alignment).div_ceil(PAGE) as usize;
        let memory = boot::allocate_pages(AllocateType::AnyPages, MemoryType::LOADER_DATA, pages);
        let start = (memory.map_err(failed(path))?.as_ptr() as u64).next_multiple_of(alignment);
        // SAFETY: the firmware has just given us this memory.
        let into = unsafe { core::slice::from_raw_parts_mut(start as *mut u8, len as usize) };
        read(&mut file, path, into).map(|()| Span::new(start, len))
    }
}

fn read(file: &mut RegularFile, path: &'static CStr16, into: &mut [u8]) -> Result<(), Error> {
    let len = file.read(into).map_err(failed(path))?;
    if len == into.len() { Ok(()) } else { Err(Error::File(path, Status::END_OF_FILE)) }
}

fn failed(path: &'static CStr16) -> impl Fn(uefi::Error) -> Error {
    move |error| Error::File(path, error.status())
}

/// Whether the running image is the new one.
pub fn is_next() -> bool {
    let is_its_path = |node: &DevicePathNode| {
        <&FilePath>::try_from(node)
            .is_ok_and(|file| file.path_name().to_vec() == NEXT.to_u16_slice_with_nul())
    };
    boot::open_protocol_exclusive::<LoadedImage>(boot::image_handle())
        .is_ok_and(|image| image.file_path().is_some_and(|path| path.node_iter().any(is_its_path)))
}

/// Has the firmware verify and start a program on the loader's own partition.
fn start(path_name: &CStr16) -> uefi::Result {
    let parent = boot::image_handle();
    let partition = boot::open_protocol_exclusive::<LoadedImage>(parent)?.device();
    let handle = partition.ok_or(Status::NOT_FOUND)?;
    let parameters = boot::OpenProtocolParams { handle, agent: parent, controller: None };
    // SAFETY: the partition stays for as long as the path is used. Opening it exclusively would
    // stop its drivers.
    let partition = unsafe {
        boot::open_protocol::<DevicePath>(parameters, boot::OpenProtocolAttributes::GetProtocol)
    }?;
    let mut storage = Vec::new();
    let device_path = partition
        .node_iter()
        .try_fold(DevicePathBuilder::with_vec(&mut storage), |path, node| path.push(&node))
        .and_then(|path| path.push(&build::media::FilePath { path_name })?.finalize())
        .map_err(|_| Status::INVALID_PARAMETER)?;
    let source =
        LoadImageSource::FromDevicePath { device_path, boot_policy: BootPolicy::ExactMatch };
    boot::start_image(boot::load_image(parent, source)?)
}
