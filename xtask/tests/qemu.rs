//! `cargo xtask qemu`, as a script or a person drives it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

/// A new folder, with a space and a comma in its name.
fn folder(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("qemu, {name}"));
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}

fn qemu(folder: &Path, flags: &str) -> Command {
    let mut command = Command::new("timeout");
    command.args(["3600", env!("CARGO_BIN_EXE_xtask"), "qemu", "--state", "state"]);
    command.args(flags.split(' ')).current_dir(folder);
    command
}

#[track_caller]
fn expect(command: &mut Command, status: i32) -> (String, String) {
    let Output { status: found, stdout, stderr } = command.output().unwrap();
    let [stdout, stderr] =
        [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert_eq!(found.code(), Some(status), "{stdout}{stderr}");
    (stdout, stderr)
}

#[test]
fn a_missing_file_is_named_before_anything_is_built() {
    let folder = folder("missing");
    for flag in ["--run", "--copy", "--config"] {
        let (_, errors) = expect(&mut qemu(&folder, &format!("{flag} absent")), 2);
        assert!(errors.contains("absent") && !errors.contains("==>"), "{errors}");
    }
}

#[test]
#[ignore = "slow"]
fn the_output_and_the_status_are_the_scripts_own() {
    let folder = folder("run");
    fs::write(folder.join("tool"), "#!/bin/sh\nprintf 'a\\r\\nb'").unwrap();
    fs::set_permissions(folder.join("tool"), fs::Permissions::from_mode(0o751)).unwrap();
    let script = "stat -c %a /opt/in/tool; nproc; /opt/in/tool; echo complaint >&2; exit 7";
    fs::write(folder.join("script"), script).unwrap();
    let (output, errors) =
        expect(&mut qemu(&folder, "--run script --copy tool --icount --log-size 64M"), 7);
    assert_eq!(output, "751\n1\na\r\nb");
    assert!(errors.contains("complaint"), "{errors}");
    assert_eq!(folder.join("state/log.img").metadata().unwrap().len(), 64 << 20);
    assert!(folder.join("state/admin").is_dir());
}

#[test]
#[ignore = "slow"]
fn a_guest_that_ends_first_gives_125() {
    let folder = folder("ended");
    fs::write(folder.join("script"), "echo before; poweroff; echo after").unwrap();
    assert_eq!(expect(&mut qemu(&folder, "--run script --native"), 125).0, "before\n");
}

#[test]
#[ignore = "slow"]
fn the_shell_takes_commands_and_its_end_powers_off() {
    let mut command = qemu(&folder("shell"), "--cpus 1");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut console = BufReader::new(child.stdout.take().unwrap());
    let mut prompt = Vec::new();
    while !prompt.ends_with(b"root@guest:~#") {
        assert_ne!(console.read_until(b'#', &mut prompt).unwrap(), 0, "no prompt");
    }
    child.stdin.as_mut().unwrap().write_all(b"echo $((6 * 7))th; exit\n").unwrap();
    let rest = std::io::read_to_string(console).unwrap();
    assert!(child.wait().unwrap().success() && rest.contains("42th"), "{rest}");
}

#[test]
#[ignore = "slow"]
fn the_demo_shows_what_the_intruder_erased() {
    let (output, _) = expect(&mut qemu(&folder("demo"), "--demo"), 0);
    let (_, evidence) = output.split_once("what survived").unwrap();
    for trace in [
        "Accepted password for alice",
        "backup-helper",
        "payroll.txt",
        "127.0.0.1:4444",
        "finit_module",
    ] {
        assert!(evidence.contains(trace), "no {trace} in {evidence}");
    }
}
