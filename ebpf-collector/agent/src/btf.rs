//! Finds functions and members in the running kernel's BTF.
//!
//! Every boot waits for this, so it indexes the types where they lie and builds none of them.

use std::collections::HashMap;
use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hk_record::collector::setup::ABSENT;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};

const FOLDER: &str = "/sys/kernel/btf";
const MAGIC_AND_VERSION: u32 = 0x01_eb9f;
const TYPE_BYTES: usize = 12;
const MEMBER_BYTES: usize = 12;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const FUNCTION: u32 = 12;
/// The most structures and unions that are searched for one member. Damaged BTF can have one inside
/// itself.
const MAX_SEARCHED: u32 = 256;

/// The types of the kernel, and of the module, which number theirs on from the kernel's.
#[derive(Default)]
pub struct Types {
    /// The kernel's, then the module's.
    types: Vec<u8>,
    strings: Vec<u8>,
    /// Where each type starts. The first has the id 1.
    starts: Vec<usize>,
}

impl Types {
    pub fn of_running_kernel() -> Result<Self> {
        let mut types = Self::default();
        for name in ["vmlinux", hk_record::collector::NAME] {
            let path = format!("{FOLDER}/{name}");
            let bytes =
                fs::read(&path).with_context(|| format!("cannot read the BTF in {path}"))?;
            types
                .append(&bytes)
                .with_context(|| format!("{path} is not BTF that is known here"))?;
        }
        Ok(types)
    }

    /// Reads the types in a kernel's ELF file.
    pub fn of_image(path: &Path) -> Result<Self> {
        let (bytes, mut types) = (fs::read(path)?, Self::default());
        let image = ElfFile64::<LittleEndian>::parse(&*bytes)?;
        types.append(image.section_by_name(".BTF").context("it has no BTF")?.data()?)?;
        Ok(types)
    }

    /// Adds the types of one BTF file.
    pub fn append(&mut self, file: &[u8]) -> Result<()> {
        ensure!(word(file, 0)? & 0xff_ffff == MAGIC_AND_VERSION, "its header is wrong");
        let section = |at| -> Result<&[u8]> {
            let start = word(file, 4)? as usize + word(file, at)? as usize;
            file.get(start..start + word(file, at + 4)? as usize).context("it is cut short")
        };
        let mut at = self.types.len();
        self.types.extend_from_slice(section(8)?);
        self.strings.extend_from_slice(section(16)?);
        while at < self.types.len() {
            self.starts.push(at);
            at += TYPE_BYTES + trailing_bytes(word(&self.types, at + 4)?)?;
        }
        Ok(())
    }

    /// The ids of those of the functions that exist.
    pub fn functions<'a>(&self, names: &[&'a str]) -> HashMap<&'a str, u32> {
        self.find(FUNCTION, names).map(|(name, index)| (name, index as u32 + 1)).collect()
    }

    /// The offset in bytes of each `structure.member`. One that ends in `?` may be [`ABSENT`].
    pub fn offsets(&self, members: &[&str]) -> Result<Vec<u32>> {
        let pairs: Vec<_> = members.iter().filter_map(|path| path.split_once('.')).collect();
        let mut names: Vec<_> = pairs.iter().map(|&(structure, _)| structure).collect();
        names.dedup();
        let structures: HashMap<_, _> = self.find(STRUCT, &names).collect();
        let offset = |&(structure, member): &(&str, &str)| {
            let name = member.trim_end_matches('?');
            let offset = structures
                .get(structure)
                .and_then(|&index| self.member(index, name, &mut (0..MAX_SEARCHED)));
            let offset = offset.or((name != member).then_some(ABSENT));
            offset.with_context(|| format!("this kernel has no {structure}.{member}"))
        };
        pairs.iter().map(offset).collect()
    }

    /// The offset of a member, which may be inside members that have no name. Each structure
    /// or union that is searched takes one of `searches`.
    fn member(&self, index: usize, name: &str, searches: &mut Range<u32>) -> Option<u32> {
        searches.next()?;
        let start = *self.starts.get(index)?;
        let info = word(&self.types, start + 4)
            .ok()
            .filter(|&info| matches!(kind_of(info), STRUCT | UNION))?;
        (0..usize::from(info as u16)).map(|n| start + TYPE_BYTES + n * MEMBER_BYTES).find_map(
            |at| {
                // The top byte may hold the width of a bit field.
                let offset = (word(&self.types, at + 8).ok()? & 0xff_ffff) / u8::BITS;
                match self.text_at(at)? {
                    [0, ..] => {
                        let inner = (word(&self.types, at + 4).ok()? as usize).checked_sub(1)?;
                        offset.checked_add(self.member(inner, name, searches)?)
                    }
                    text => is(text, name).then_some(offset),
                }
            },
        )
    }

    fn find<'a>(&self, kind: u32, names: &[&'a str]) -> impl Iterator<Item = (&'a str, usize)> {
        let mut by_prefix = HashMap::<_, Vec<_>>::new();
        // Nearly every type is dismissed by its first two letters, without a hash.
        let mut wanted = vec![false; 1 << u16::BITS];
        for &name in names {
            if let Some(prefix) = prefix(name.as_bytes()) {
                wanted[prefix] = true;
                by_prefix.entry(prefix).or_default().push(name);
            }
        }
        self.starts.iter().enumerate().filter_map(move |(index, &at)| {
            let text =
                (kind_of(word(&self.types, at + 4).ok()?) == kind).then(|| self.text_at(at))??;
            let candidates = by_prefix.get(&prefix(text).filter(|&prefix| wanted[prefix])?)?;
            Some((*candidates.iter().find(|name| is(text, name))?, index))
        })
    }

    /// The strings from the name of the type or member at `at` on.
    fn text_at(&self, at: usize) -> Option<&[u8]> {
        self.strings.get(word(&self.types, at).ok()? as usize..)
    }
}

fn is(text: &[u8], name: &str) -> bool {
    text.get(name.len()) == Some(&0) && text.starts_with(name.as_bytes())
}

fn prefix(text: &[u8]) -> Option<usize> {
    text.first_chunk().map(|&letters| u16::from_le_bytes(letters).into())
}

fn word(bytes: &[u8], at: usize) -> Result<u32> {
    let word = bytes.get(at..).and_then(<[u8]>::first_chunk).context("it is cut short")?;
    Ok(u32::from_le_bytes(*word))
}

fn kind_of(info: u32) -> u32 {
    info >> 24 & 0x1f
}

/// What follows a type's own bytes, by the kinds of the kernel's `Documentation/bpf/btf.rst`.
fn trailing_bytes(info: u32) -> Result<usize> {
    let items = usize::from(info as u16);
    Ok(match kind_of(info) {
        2 | 7..=12 | 16 | 18 => 0,
        1 | 14 | 17 => 4,
        3 => 12,
        6 | 13 => 8 * items,
        4 | 5 | 15 | 19 => 12 * items,
        other => anyhow::bail!("it has a type of kind {other}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(types: &[u32], strings: &str) -> Vec<u8> {
        let type_bytes = 4 * types.len() as u32;
        let header = [MAGIC_AND_VERSION, 24, 0, type_bytes, type_bytes, strings.len() as u32];
        header
            .iter()
            .chain(types)
            .flat_map(|word| word.to_le_bytes())
            .chain(strings.bytes())
            .collect()
    }

    fn kernel() -> Vec<u8> {
        let structure = [1, STRUCT << 24 | 2, 16, 7, 0, 0, 18, 0, 64];
        let function = [22, FUNCTION << 24, 0];
        file(&[&structure[..], &function].concat(), "\0mount\0mnt_parent\0mnt\0path_init\0")
    }

    #[test]
    fn a_module_numbers_its_types_and_strings_on_from_the_kernel() {
        let mut types = Types::default();
        types.append(&kernel()).unwrap();
        types.append(&file(&[32, FUNCTION << 24, 0], "hk_on_path_init\0")).unwrap();
        let found = types.functions(&["path_init", "hk_on_path_init", "path", "mount"]);
        assert_eq!(found, HashMap::from([("path_init", 2), ("hk_on_path_init", 3)]));
    }

    #[test]
    fn members_are_found_by_their_whole_name() {
        let mut types = Types::default();
        types.append(&kernel()).unwrap();
        assert_eq!(types.offsets(&["mount.mnt", "mount.mnt_parent"]).unwrap(), [8, 0]);
        assert_eq!(
            types.offsets(&["mount.mnt?", "mount.next?", "other.next?"]).unwrap(),
            [8, ABSENT, ABSENT]
        );
        let error = types.offsets(&["mount.mnt_ns"]).unwrap_err();
        assert_eq!(error.to_string(), "this kernel has no mount.mnt_ns");
    }

    #[test]
    fn a_member_of_a_nameless_union_is_its_owners() {
        let (union, owner) =
            ([0, UNION << 24 | 1, 4, 6, 0, 16], [1, STRUCT << 24 | 1, 16, 0, 1, 64]);
        let mut types = Types::default();
        types.append(&file(&[union, owner].concat(), "\0sock\0port\0")).unwrap();
        assert_eq!(types.offsets(&["sock.port"]).unwrap(), [10]);
    }

    #[test]
    fn a_structure_inside_itself_is_searched_only_so_far() {
        let twice = [1, STRUCT << 24 | 2, 16, 0, 1, 0, 0, 1, 64];
        let mut types = Types::default();
        types.append(&file(&twice, "\0sock\0")).unwrap();
        assert_eq!(types.offsets(&["sock.port?"]).unwrap(), [ABSENT]);
    }

    #[test]
    fn a_file_that_is_cut_short_is_refused() {
        let whole = kernel();
        assert!((0..whole.len()).all(|len| Types::default().append(&whole[..len]).is_err()));
    }
}
