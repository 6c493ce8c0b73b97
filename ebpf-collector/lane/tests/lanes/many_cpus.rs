//! Critical calls and generations, which must not cost more as CPUs are added.

use hk_abi::linux::Room;
use hk_lane::calls::SystemCall;
use hk_lane::generations::Generations;
use hk_lane::seal::{on_deadline, seal_everything};
use hk_record::Call;
use hk_record::syscalls::Abi;

use crate::fake::{Fake, File, boot, world};
use crate::{PLAIN, call, message, query, query_file, story, story_of};

fn run_on(cpu: usize, tid: u32) {
    world(|world| (world.cpu, world.tid) = (cpu, tid));
}

/// Makes a critical call, and returns the lanes that it sealed.
fn sealed_by(abi: Abi, name: &str, first_argument: u64) -> Vec<u32> {
    let number = hk_record::syscalls::by_name(abi, name).unwrap().0;
    let made = call(&PLAIN, number, [first_argument, 0, 0, 0, 0, 0]);
    let made = SystemCall { call: Call { number, arm32: abi == Abi::Arm32 }, ..made };
    world(|world| world.seals.clear());
    made.record_entry::<Fake>();
    made.seal_before_effect::<Fake>();
    world(|world| Vec::from_iter(world.seals.iter().map(|seal| seal.lane)))
}

#[test]
fn a_fork_seals_its_callers_records_wherever_they_lie_and_no_others() {
    for takes_copies in [true, false] {
        boot(&[0, 1, 2, 70, 511], &[], |_, _| {});
        world(|world| world.takes_copies = takes_copies);
        // Thread 7 moves, and on CPU 70 another thread then takes its slot.
        for (cpu, tid) in [(1, 7), (2, 8), (511, 7), (70, 7), (70, 7 + 256)] {
            run_on(cpu, tid);
            query(0);
        }
        run_on(511, 9);
        on_deadline::<Fake>(511);
        query(0);
        run_on(0, 7);
        assert_eq!(sealed_by(Abi::Arm64, "clone", 0), [0, 1, 70]);
        assert_eq!(sealed_by(Abi::Arm64, "clone", 0), [0]);
        run_on(1, 7);
        query(0);
        run_on(2, 7);
        assert_eq!(sealed_by(Abi::Arm64, "clone", 0), [1, 2]);
    }
}

#[test]
fn only_calls_that_change_the_kernels_code_or_end_it_seal_every_cpu() {
    let everywhere = "init_module finit_module delete_module kexec_load kexec_file_load reboot bpf";
    boot(&[0, 1], &[], |_, _| {});
    let seals_the_other = |abi, name, first_argument| {
        run_on(1, 8);
        query(0);
        run_on(0, 7);
        sealed_by(abi, name, first_argument).contains(&1)
    };
    for abi in [Abi::Arm64, Abi::Arm32] {
        for (_, call) in hk_record::syscalls::all(abi) {
            let expected = everywhere.split(' ').any(|name| name == call.name);
            assert_eq!(seals_the_other(abi, call.name, 5), expected, "{}", call.name);
        }
        // This looks an element of a map up, where 5 loads a program.
        assert!(!seals_the_other(abi, "bpf", 1));
    }
}

#[test]
fn lanes_go_on_during_a_change_of_generation_and_each_side_decodes_alone() {
    fn on_each_cpu() {
        for cpu in [0, 300] {
            run_on(cpu, 7);
            query_file(4);
        }
    }
    boot(&[0, 300], &[], |_, _| {});
    world(|world| {
        world.files.insert(4, File { inode: 1, path: "/a" });
        (world.around_generation, world.now) = (on_each_cpu, 61_000_000_000);
    });
    on_each_cpu();
    on_each_cpu();
    Generations::default().advance::<Fake>();
    for _ in 0..2 {
        on_each_cpu();
        seal_everything::<Fake>();
    }
    let whole = "| thread7:0 /a query";
    for lane in [0, 300] {
        let of = |generation| story_of(|seal| (seal.lane, seal.generation) == (lane, generation));
        assert_eq!(of(0), format!("{whole} query {whole}"));
        assert_eq!(of(1), format!("{whole} {whole} | switch7 query"));
    }
}

#[test]
fn a_generation_starts_even_when_no_copy_fits() {
    boot(&[0, 1], &[], |_, _| {});
    run_on(1, 7);
    query(0);
    world(|world| (world.cpu, world.takes_copies, world.now) = (0, false, 61_000_000_000));
    Generations::default().advance::<Fake>();
    run_on(1, 7);
    query(0);
    assert_eq!(story(), "| thread7:0 query | thread7:0 query");
    assert_eq!(world(|world| world.generation), 1);
}

#[test]
fn a_generation_grows_with_the_cpus_as_far_as_the_disk_allows() {
    for (cpus, disk_mib, mib) in [(1, 1000, 2), (16, 1000, 8), (16, 64, 4), (16, 8, 2)] {
        boot(&Vec::from_iter(0..cpus), &[], |_, _| {});
        world(|world| world.room = Room { left: disk_mib << 20, capacity: disk_mib << 20 });
        let (mut generations, mut lines) = (Generations::default(), 0);
        while world(|world| world.generation) == 0 {
            run_on(lines % cpus, 7);
            assert!(message(1 << 16));
            generations.advance::<Fake>();
            lines += 1;
        }
        assert_eq!(lines, mib * 16, "{cpus} CPUs and {disk_mib} MiB");
    }
}
