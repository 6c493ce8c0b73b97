//! Makes the names that calls were given absolute.

use crate::Process;

/// Makes a name absolute. With no `base`, it starts at the process's root or working directory.
pub(crate) fn absolute(process: Option<&Process>, base: Option<&[u8]>, name: &[u8]) -> Vec<u8> {
    let root = process.and_then(|process| process.root.as_deref());
    let own = if name.starts_with(b"/") { root } else { process.and_then(|p| p.cwd.as_deref()) };
    join(base.or(own).unwrap_or_default(), name, root)
}

/// The path that `name` has when looked up from the folder `base`, even if it starts with a slash.
///
/// `..` is resolved lexically, and stops at `root`, the process's own.
pub(crate) fn join(base: &[u8], name: &[u8], root: Option<&[u8]>) -> Vec<u8> {
    let mut path = Vec::with_capacity(base.len() + name.len() + 1);
    path.extend_from_slice(base.strip_suffix(b"/").unwrap_or(base));
    for component in name.split(|&byte| byte == b'/') {
        match component {
            b"" | b"." => {}
            b".." if root.map(|root| root.strip_suffix(b"/").unwrap_or(root)) == Some(&path) => {}
            // A path that the host lacks keeps its label, such as `mnt:[4026532]`.
            b".." if !path.contains(&b'/') => {}
            b".." => path.truncate(parent(&path).len()),
            _ => {
                path.push(b'/');
                path.extend_from_slice(component);
            }
        }
    }
    if !path.contains(&b'/') {
        path.push(b'/');
    }
    path
}

/// True only for an absolute path that [`join`] would leave as it is.
pub(crate) fn is_normal(path: &[u8]) -> bool {
    let pairs = path.iter().zip(path.get(1..).unwrap_or_default());
    // With no early exit, the compiler can take many bytes at once.
    let is_odd = pairs.fold(false, |is, (&a, &b)| is | (a == b'/') & ((b == b'/') | (b == b'.')));
    path.starts_with(b"/") && !path.ends_with(b"/") && !is_odd
}

pub(crate) fn parent(path: &[u8]) -> &[u8] {
    &path[..path.iter().rposition(|&byte| byte == b'/').unwrap_or(0)]
}

/// Whether `..` follows a component that could be a symbolic link, so that [`join`] may be wrong.
pub(crate) fn backtracks(name: &[u8]) -> bool {
    !is_normal(name)
        && name
            .split(|&byte| byte == b'/')
            .skip_while(|component| matches!(*component, b"" | b"." | b".."))
            .any(|component| component == b"..")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_become_plain_absolute_paths() {
        for (base, name, path) in [
            ("/", "etc//./shadow/", "/etc/shadow"),
            ("/home/eve", "../../../etc", "/etc"),
            ("/home", "..", "/"),
            ("/jail", "/../etc/passwd", "/jail/etc/passwd"),
            ("/jail/tmp", "../../x", "/jail/x"),
            ("mnt:[7]/tmp", "../../etc", "mnt:[7]/etc"),
            ("detached:[0:9]/", ".", "detached:[0:9]/"),
            ("/tmp/file", "", "/tmp/file"),
        ] {
            assert_eq!(join(base.as_bytes(), name.as_bytes(), Some(b"/jail")), path.as_bytes());
        }
        for name in ["/a/b.c", "/", "/a/", "/a//b", "/a/./b", "/a/..", "a", ""].map(str::as_bytes) {
            assert_eq!(is_normal(name), name == b"/a/b.c");
        }
        assert!(backtracks(b"link/../x") && !backtracks(b"../../x..y"));
    }
}
