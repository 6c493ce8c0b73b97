//! The system calls of arm64 and 32-bit Arm: their names, arguments and effects.

mod call;
mod table;

pub use call::*;
use table::CALLS;

/// Every ordinary call's number is below this. 32-bit Arm has two private calls far above it.
pub const NUMBER_LIMIT: usize = 512;

static BY_NUMBER: [[Option<&Syscall>; NUMBER_LIMIT]; 2] = [index(Abi::Arm64), index(Abi::Arm32)];

const fn index(abi: Abi) -> [Option<&'static Syscall>; NUMBER_LIMIT] {
    let mut index = [None; NUMBER_LIMIT];
    let mut rest = CALLS;
    while let [call, later @ ..] = rest {
        let number = call.numbers[abi as usize] as usize;
        if number < NUMBER_LIMIT {
            assert!(index[number].is_none(), "two calls share a number");
            index[number] = Some(call);
        }
        rest = later;
    }
    index
}

#[inline]
pub fn by_number(abi: Abi, number: u32) -> Option<&'static Syscall> {
    match BY_NUMBER[abi as usize].get(number as usize) {
        Some(&call) => call,
        None => all(abi).find(|&(other, _)| other == number).map(|(_, call)| call),
    }
}

pub fn by_name(abi: Abi, name: &str) -> Option<(u32, &'static Syscall)> {
    all(abi).find(|(_, call)| call.name == name)
}

/// Every call of an ABI, with its number.
pub fn all(abi: Abi) -> impl Iterator<Item = (u32, &'static Syscall)> {
    CALLS.iter().filter_map(move |call| Some((call.number(abi)?, call)))
}

/// Every name of either ABI. A few come twice.
pub fn names() -> impl Iterator<Item = &'static str> {
    CALLS.iter().map(|call| call.name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_number_names_different_calls_in_the_two_abis() {
        assert_eq!(by_number(Abi::Arm64, 20).unwrap().name, "epoll_create1");
        assert_eq!(by_number(Abi::Arm32, 20).unwrap().name, "getpid");
        assert_eq!(by_number(Abi::Arm32, 0xf0005).unwrap().name, "set_tls");
        assert_eq!(by_number(Abi::Arm64, 0xf0005), None);
        assert_eq!(by_number(Abi::Arm64, NONE), None);
    }

    #[test]
    fn names_and_numbers_agree() {
        for abi in [Abi::Arm64, Abi::Arm32] {
            for (number, call) in all(abi) {
                assert_eq!(by_name(abi, call.name), Some((number, call)));
                assert_eq!(by_number(abi, number), Some(call));
                assert!(call.args.len() <= 6);
            }
        }
    }

    #[test]
    fn hardlogs_calls_are_critical() {
        let calls = "fork vfork clone execve execveat ptrace chmod setuid setgid setreuid \
                     setresuid setuid32 setresuid32";
        for name in calls.split(' ') {
            assert_eq!(by_name(Abi::Arm32, name).unwrap().1.effect, Effect::Critical, "{name}");
        }
    }
}
