//! Tells the monitor where the kernel and this module lie, so that it can watch them. This is done
//! once, before recording begins, while the kernel is taken to be honest.

use core::ffi::{CStr, c_void};

use hk_abi::PAGE_BYTES;
use hk_abi::kernel::{Bounds, Kallsyms, MAX_HOOKS, Map, NAME_BYTES, Symbol};

use crate::linux::files::OwnedFile;
use crate::linux::layout::{Module, Tracepoint, constant};
use crate::linux::sys;
use crate::{Masked, monitor};

const SYMBOLS: usize = 1024;
const VECTORS_BYTES: u64 = 2048;
const JUMP_ENTRY_BYTES: u64 = 16;

fn find(name: &CStr) -> Option<u64> {
    // SAFETY: the name ends in a zero.
    Some(unsafe { sys::hk_find_symbol(name.as_ptr()) }).filter(|&address| address != 0)
}

/// Zeros that are aligned to their size, which is a power of two. They are never freed.
///
/// # Safety
/// Zeros are a valid `T`.
unsafe fn allocate<T>() -> Option<&'static mut T> {
    // SAFETY: the memory is new, and the caller's promise.
    unsafe { sys::hk_allocate(size_of::<T>().next_power_of_two(), true).cast::<T>().as_mut() }
}

/// Gives the monitor the map. `links` are the descriptors of the probes' links. `None` means that
/// nothing is watched.
pub fn hand_over(links: &[i32]) -> Option<()> {
    // A kernel that is built with either patches itself in ways that the monitor does not know.
    if find(c"ftrace_call").or(find(c"arch_static_call_transform")).is_some() {
        return None;
    }
    // SAFETY: both are plain numbers, and the symbol is this module's `struct module`.
    let (map, symbols, module) = unsafe {
        let module = Module::at(&raw const sys::__this_module as u64)?;
        (allocate::<Map>()?, allocate::<[Symbol; SYMBOLS]>()?, module)
    };
    // The kernel's top page tables follow its read-only data, and do change.
    let [start, middle, end] = [find(c"_stext")?, find(c"_etext")?, find(c"idmap_pg_dir")?];
    map.kernel = [[start, middle], [middle, end]];
    let pages =
        |start: u64, len: u32| [start, start + u64::from(len).next_multiple_of(PAGE_BYTES as u64)];
    map.module = [
        pages(module.code(), module.code_len()),
        pages(module.constants(), module.constants_len()),
        pages(module.settled(), module.settled_len()),
        pages(symbols.as_ptr() as u64, size_of_val(symbols) as u32),
    ];
    map.jump_tables = [
        [find(c"__start___jump_table")?, find(c"__stop___jump_table")?],
        [module.jumps(), module.jumps() + JUMP_ENTRY_BYTES * u64::from(module.jump_count())],
    ];
    map.kallsyms = Kallsyms {
        num_syms: find(c"kallsyms_num_syms")?,
        offsets: find(c"kallsyms_offsets")?,
        relative_base: find(c"kallsyms_relative_base").unwrap_or(0),
        markers: find(c"kallsyms_markers")?,
        names: find(c"kallsyms_names")?,
        token_index: find(c"kallsyms_token_index")?,
        token_table: find(c"kallsyms_token_table")?,
    };
    list_vectors(map, find(c"vectors")?);
    list_symbols(module, &map.module, symbols);
    list_hooks(map, links);
    monitor::watch(map).then_some(())
}

/// There are three more tables against Spectre-BHB, and four for KPTI, mapped only if it is on.
fn list_vectors(map: &mut Map, plain: u64) {
    let hardened = find(c"__bp_harden_el1_vectors").map(|first| (first, 3));
    let kpti = u64::from(constant!(KPTI_VECTORS_BELOW_TOP)).wrapping_neg();
    let others = hardened.into_iter().chain(sys::peek(kpti).map(|_| (kpti, 4)));
    let others = others
        .flat_map(|(first, count)| (0..count).map(move |index| first + index * VECTORS_BYTES));
    map.vectors.fill(plain);
    map.vectors.iter_mut().skip(1).zip(others).for_each(|(to, table)| *to = table);
}

fn list_symbols(module: Module, parts: &[Bounds], symbols: &mut [Symbol]) {
    // SAFETY: the module has so many.
    let all =
        unsafe { core::slice::from_raw_parts(module.symbols(), module.symbol_count() as usize) };
    let is_watched = |address| parts.iter().any(|&[start, end]| (start..end).contains(&address));
    for (from, to) in all.iter().filter(|one| one.len != 0 && is_watched(one.address)).zip(symbols)
    {
        to.bounds = [from.address, from.address + from.len];
        // SAFETY: it is the symbol's name.
        let name = unsafe { sys::string(module.names().add(from.name as usize), NAME_BYTES) };
        sys::append(&mut to.name, 0, &[name]);
    }
}

struct Hooks<'a> {
    free: core::slice::IterMut<'a, u64>,
    code: Bounds,
    links: [u64; MAX_HOOKS],
}

impl Hooks<'_> {
    fn add(&mut self, address: u64) {
        self.free.next().into_iter().for_each(|to| *to = address);
    }
}

fn list_hooks(map: &mut Map, links: &[i32]) {
    let mut hooks = Hooks { free: map.hooks.iter_mut(), code: map.module[0], links: [u64::MAX; _] };
    let files = links.iter().filter_map(|&link| OwnedFile::of_descriptor(link as u32));
    hooks.links.iter_mut().zip(files).for_each(|(to, file)| *to = file.private());
    for name in
        super::probes().map(|probe| probe.extra().target_name()).filter(|name| !name.is_null())
    {
        // SAFETY: a probe keeps the name of its function.
        hooks.add(unsafe { sys::hk_find_symbol(name.cast()) });
    }
    // SAFETY: the function takes this argument.
    unsafe { sys::for_each_kernel_tracepoint(add_if_used, (&raw mut hooks).cast()) };
}

/// Each user of a tracepoint is a function, its argument and a priority. A probe's argument is its
/// link.
unsafe extern "C" fn add_if_used(point: Tracepoint, hooks: *mut c_void) {
    // SAFETY: this is the one above.
    let (hooks, _masked) = (unsafe { &mut *hooks.cast::<Hooks<'_>>() }, Masked::begin());
    let [start, end] = hooks.code;
    let mut user = point.users();
    while user != 0
        && let Some(function @ 1..) = sys::peek(user)
    {
        if (start..end).contains(&function)
            || sys::peek(user + 8).is_some_and(|link| hooks.links.contains(&link))
        {
            return hooks.add(point.key() as u64);
        }
        user += 24;
    }
}
