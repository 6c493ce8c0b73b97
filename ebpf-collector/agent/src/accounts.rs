//! The names of users: from a `passwd` file, or from the host's directory service.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use hk_record::collector::parsing::{MAX_PASSWD_BYTES, User};

use crate::processes::Processes;

const NOBODY: u32 = 65534;
const DIRECTORY_SECONDS: u32 = 10;

pub fn read(passwd: &File) -> Vec<User> {
    let mut text = Vec::new();
    // After an error, the lines that are whole still hold.
    _ = passwd.take(MAX_PASSWD_BYTES).read_to_end(&mut text);
    users(&text)
}

/// The users of a `passwd` file, sorted by id. The first name of an id counts, as it does for the C
/// library.
fn users(passwd: &[u8]) -> Vec<User> {
    let user = |line: &[u8]| {
        let mut fields = line.trim_ascii_start().split(|&byte| byte == b':');
        let (name, uid) = (fields.next()?, fields.nth(1)?);
        // Without a further field, the id may have been cut short.
        fields.next().filter(|_| !name.starts_with(b"#"))?;
        let mut user = User { uid: str::from_utf8(uid).ok()?.parse().ok()?, name: [0; _] };
        user.name.iter_mut().zip(name).for_each(|(to, &byte)| *to = byte);
        Some(user)
    };
    let mut users: Vec<_> = passwd.split(|&byte| byte == b'\n').filter_map(user).collect();
    users.sort_by_key(|user| user.uid);
    users.dedup_by_key(|user| user.uid);
    users
}

/// Whether `nsswitch.conf` has a source of users other than the file.
fn has_directory(configuration: &str) -> bool {
    let lines = configuration.lines().filter_map(|line| line.split('#').next()?.split_once(':'));
    let mut sources = lines
        .filter(|(name, _)| name.trim() == "passwd")
        .flat_map(|(_, all)| all.split_whitespace());
    sources.any(|source| source != "files" && !source.starts_with('['))
}

/// Asks the host's directory service for a user. The agent is static and lives in the initramfs, so
/// the host's own `getent` has to ask. That runs as nobody, and is recorded like any program.
pub fn ask_directory(processes: &Processes, uid: u32) -> Option<User> {
    let root = processes.root(1)?;
    if !has_directory(&String::from_utf8_lossy(&root.read("/etc/nsswitch.conf")?)) {
        return None;
    }
    let (root, (output, input)) = (root.0.as_raw_fd(), io::pipe().ok()?);
    let mut getent = Command::new("/usr/bin/getent");
    getent.args(["passwd", &uid.to_string()]).env_clear();
    // The agent's own root may have no /dev/null any more.
    getent.stdin(Stdio::piped()).stdout(input.try_clone().ok()?).stderr(input);
    // SAFETY: the closure makes only system calls, whose strings are constants.
    unsafe {
        getent.pre_exec(move || {
            libc::alarm(DIRECTORY_SECONDS);
            let has_failed = libc::fchdir(root) != 0
                || libc::chroot(c".".as_ptr()) != 0
                || libc::setgroups(0, std::ptr::null()) != 0
                || libc::setgid(NOBODY) != 0
                || libc::setuid(NOBODY) != 0;
            if has_failed { Err(io::Error::last_os_error()) } else { Ok(()) }
        });
    }
    let mut child = getent.spawn().ok()?;
    drop(getent);
    let found = read(&File::from(std::os::fd::OwnedFd::from(output)));
    _ = child.wait();
    found.into_iter().find(|user| user.uid == uid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_name_of_each_id_is_kept_in_order() {
        let long = "n".repeat(40);
        let text = format!(
            "b:x:7:7::/:\r\n\n#c:x:1:1\nroot:x:0:0\ntoor:x:0:0\n+:::\n {long}:x:9:9\ncut:x:10"
        );
        let name =
            |user: &User| String::from_utf8_lossy(&user.name).trim_end_matches('\0').to_owned();
        let found =
            Vec::from_iter(users(text.as_bytes()).iter().map(|user| (user.uid, name(user))));
        assert_eq!(found, [(0, "root".into()), (7, "b".into()), (9, long[..32].to_owned())]);
    }

    #[test]
    fn only_a_source_other_than_the_file_is_a_directory() {
        assert!(has_directory("group: files\n passwd :\tfiles [NOTFOUND=continue] sss\r\n"));
        assert!(!has_directory("#passwd: ldap\npasswd: files # sss\ngroup: files sss\n"));
    }
}
