//! Links either monitor as a position-independent flat image.

fn main() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../platform/el2.ld");
    println!("cargo::rerun-if-changed={script}");
    // The loader's layout has this much room for the monitor.
    let room = "--defsym=__file_room=0 --defsym=__memory_room=512K";
    println!("cargo::rustc-link-arg-bin=hk-monitor=--defsym=__is_realm=0");
    println!("cargo::rustc-link-arg-bin=hk-realm=--defsym=__is_realm=1");
    for argument in
        room.split(' ').chain(["-T", script, "-pie", "--no-dynamic-linker", "-znorelro"])
    {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
}
