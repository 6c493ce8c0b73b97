//! Turns the settings and the table of system calls into what the module is started with.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, ensure};
use hk_abi::locked::Policy;
use hk_record::collector::setup::{
    CALLS, MAX_RULE_PATH_BYTES, NO_ARG, Recipe, Rule, Setup, Special, call_flags, rule_flags,
};
use hk_record::syscalls::{Abi, Arg, Effect, Returns, Syscall};
use hk_settings::Settings;
use zerocopy::FromZeros;

pub fn prepare(device: &File, settings: &Settings, offsets: &[u32]) -> Result<()> {
    let mut setup = Setup::new_zeroed();
    fill(setup.recipes.as_flattened_mut(), &recipes(settings))?;
    fill(&mut setup.offsets, offsets)?;
    setup.hashes = settings.capture.hashes.into();
    setup.excluded_user_count = fill(&mut setup.excluded_users, &settings.capture.exclude_users)?;
    setup.rule_count = fill(&mut setup.rules, &rules(settings)?)?;
    for (prefix, name) in setup.variables.iter_mut().zip(&settings.capture.environment) {
        fill(prefix, format!("{name}=").as_bytes())?;
    }
    setup.rules_in_use = setup.rules().iter().fold(0, |all, rule| all | u32::from(rule.flags));

    // SAFETY: the request reads a `Setup`, which outlives the call.
    if unsafe {
        libc::ioctl(device.as_raw_fd(), hk_record::collector::PREPARE as _, &raw const setup)
    } < 0
    {
        return Err(io::Error::last_os_error()).context("the module refused the settings");
    }
    Ok(())
}

pub fn fill<T: Copy>(array: &mut [T], items: &[T]) -> Result<u32> {
    ensure!(items.len() <= array.len(), "a list has over {} entries", array.len());
    array[..items.len()].copy_from_slice(items);
    Ok(items.len() as u32)
}

fn recipes(settings: &Settings) -> Vec<Recipe> {
    let unknown = Recipe {
        flags: if settings.capture.only_calls.is_empty() { 0 } else { call_flags::EXCLUDED },
        arg_count: 6,
        fds: [NO_ARG; 2],
        ..Recipe::new_zeroed()
    };
    let of_abi = |abi| {
        let calls =
            (0..CALLS as u32).map(move |number| hk_record::syscalls::by_number(abi, number));
        calls.map(|call| call.map_or(unknown, |call| recipe(call, settings)))
    };
    of_abi(Abi::Arm64).chain(of_abi(Abi::Arm32)).collect()
}

fn recipe(call: &Syscall, settings: &Settings) -> Recipe {
    let bits = |role| call.positions(role).map(|index| 1 << index).sum();
    let fds = (0..).zip(call.args).filter(|(_, arg)| matches!(arg, Arg::Fd | Arg::DirFd));
    // Every epoll instance has the same name, so looking that up would cost and tell nothing.
    let mut fds = fds.skip(call.name.starts_with("epoll_").into());
    let protection = &settings.protection;
    let is_listed = protection.critical_calls.iter().any(|name| name == call.name);
    let is_awaited = is_listed && waits(call.name) && protection.policy != Policy::Deadline;
    let critical = is_awaited || (is_listed && protection.policy == Policy::Critical);
    // Probes show the kernel's own copies of these calls' strings.
    let hooked = matches!(call.name, "symlink" | "symlinkat" | "mount");
    let (special, texts) = (special(call.name), if hooked { 0 } else { bits(Arg::Text) });
    let fds = [(); 2].map(|()| fds.next().map_or(NO_ARG, |(index, _)| index));
    let is_excluded = !settings.capture.records_call(call.name);
    let is_simple = !is_excluded && !critical && fds[1] == NO_ARG;
    // A return from a signal replaces the registers, and with them the call's number.
    let ends_simply = matches!(special, Special::None | Special::Write | Special::WriteVector)
        && texts | bits(Arg::Path) == 0
        && call.returns != Returns::Fd
        && !call.name.ends_with("sigreturn");
    let flags = [
        (call_flags::IS_SIMPLE, is_simple),
        (call_flags::ENDS_SIMPLY, is_simple && ends_simply),
        (call_flags::HAS_EXTRAS, special != Special::None || texts != 0),
        (call_flags::QUERY, call.effect == Effect::Query && !critical),
        (call_flags::CRITICAL, critical),
        (call_flags::WAITS, is_awaited),
        (call_flags::EXCLUDED, is_excluded),
        (call_flags::RETURNS_FD, call.returns == Returns::Fd),
    ];
    Recipe {
        flags: flags.iter().filter(|(_, set)| *set).map(|(flag, _)| flag).sum(),
        special: special as u8,
        arg_count: call.args.len() as u8,
        paths: bits(Arg::Path),
        texts,
        fds,
        folders: bits(Arg::DirFd),
    }
}

/// Whether the call changes its caller's privileges, or loads a kernel for later. Modules, BPF
/// programs and privileged execs wait at hooks of their own.
fn waits(call: &str) -> bool {
    let ids = call.trim_end_matches("32").strip_prefix("set");
    ids.is_some_and(|ids| ids.ends_with("uid") || ids.ends_with("gid") || ids == "groups")
        || matches!(call, "capset" | "kexec_load" | "kexec_file_load")
}

fn special(call: &str) -> Special {
    match call {
        "write" | "pwrite64" => Special::Write,
        "writev" | "pwritev" | "pwritev2" => Special::WriteVector,
        "settimeofday" | "clock_settime" | "clock_settime64" | "adjtimex" | "clock_adjtime"
        | "clock_adjtime64" => Special::SetClock,
        "setgroups" | "setgroups32" => Special::SetGroups,
        "mount" | "umount2" | "pivot_root" | "chroot" => Special::Mount,
        "move_mount" => Special::MoveMount,
        "ptrace" | "process_vm_readv" | "process_vm_writev" | "pidfd_getfd" => Special::Trace,
        "delete_module" => Special::DeleteModule,
        "execve" | "execveat" => Special::Exec,
        "open_by_handle_at" => Special::OpenByHandle,
        "openat2" => Special::OpenHow,
        "mount_setattr" | "open_tree_attr" => Special::MountAttributes,
        "bind" | "listen" => Special::Socket,
        "connect" => Special::Connect,
        "clone3" => Special::Clone,
        _ => Special::None,
    }
}

fn rules(settings: &Settings) -> Result<Vec<Rule>> {
    let capture = &settings.capture;
    let lists = [
        (rule_flags::APP_LOG, &capture.app_logs),
        (rule_flags::NOT_APP_LOG, &capture.app_logs_except),
        (rule_flags::EXCLUDE_PATH, &capture.exclude_paths),
        (rule_flags::EXCLUDE_PROGRAM, &capture.exclude_executables),
        (rule_flags::OMIT_ARGV, &capture.omit_argv),
        (rule_flags::OMIT_MESSAGES, &capture.omit_messages),
        (rule_flags::NEVER_HOLD, &settings.store.never_hold),
    ];
    let rule = |flags, path: &String| {
        let mut rule = Rule { flags, len: 0, path: [0; MAX_RULE_PATH_BYTES] };
        let len = fill(&mut rule.path, path.trim_end_matches('/').as_bytes());
        rule.len = len.with_context(|| format!("the path {path} is too long"))? as u16;
        Ok(rule)
    };
    lists
        .iter()
        .flat_map(|&(flags, paths)| paths.iter().map(move |path| rule(flags, path)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn recipe_of(settings: &str, abi: Abi, name: &str) -> Recipe {
        let number = hk_record::syscalls::by_name(abi, name).unwrap().0 as usize;
        recipes(&Settings::parse(settings).unwrap())[abi as usize * CALLS + number]
    }

    #[test]
    fn a_recipe_says_where_the_subjects_are() {
        let rename = recipe_of("", Abi::Arm64, "renameat2");
        assert_eq!((rename.paths, rename.folders, rename.fds), (0b1010, 0b0101, [0, 2]));
        assert_eq!(recipe_of("", Abi::Arm64, "mmap").fds, [4, NO_ARG]);
        assert_eq!(recipe_of("", Abi::Arm64, "epoll_ctl").fds, [2, NO_ARG]);
        assert!(recipe_of("", Abi::Arm32, "getpid").has(call_flags::QUERY));
    }

    #[test]
    fn only_a_call_with_nothing_more_to_record_is_simple() {
        let settings = "capture.exclude_calls = ['futex']";
        let having = |flag| {
            let calls = "getpid write openat accept4 connect rt_sigreturn sendfile clone futex";
            let has = |name: &&str| recipe_of(settings, Abi::Arm64, name).has(flag);
            Vec::from_iter(calls.split(' ').filter(has)).join(" ")
        };
        assert_eq!(having(call_flags::ENDS_SIMPLY), "getpid write");
        assert_eq!(
            having(call_flags::IS_SIMPLE),
            "getpid write openat accept4 connect rt_sigreturn"
        );
    }

    #[test]
    fn only_the_critical_policy_has_critical_calls() {
        let flags = |call| recipe_of("", Abi::Arm32, call).flags;
        assert_eq!(flags("setuid32"), call_flags::CRITICAL | call_flags::WAITS);
        assert_eq!(flags("vfork"), call_flags::CRITICAL);
        let relaxed = recipe_of("protection.policy = 'deadline'", Abi::Arm32, "setuid32");
        assert!(!relaxed.has(call_flags::CRITICAL | call_flags::WAITS));
    }

    #[test]
    fn a_critical_query_is_recorded_at_its_entry() {
        let getpid = recipe_of("protection.critical_calls = ['getpid']", Abi::Arm64, "getpid");
        assert_eq!(getpid.flags, call_flags::CRITICAL);
    }

    #[test]
    fn the_root_folder_is_an_empty_prefix() {
        let settings = Settings::parse("capture.exclude_paths = ['/', '/tmp']").unwrap();
        let rules = rules(&settings).unwrap();
        let excluded = rules.iter().filter(|rule| rule.flags == rule_flags::EXCLUDE_PATH);
        assert_eq!(Vec::from_iter(excluded.map(|rule| rule.len)), [0, 4]);
    }
}
