//! Links either monitor as a position-independent flat image.

fn main() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../platform/el2.ld");
    println!("cargo::rerun-if-changed={script}");
    // The plan's layout has this much for it.
    let room = "--defsym=__file_room=0 --defsym=__memory_room=512K";
    let is_realm = u8::from(env!("CARGO_PKG_NAME") == "hk-realm");
    println!("cargo::rustc-link-arg-bins=--defsym=__is_realm={is_realm}");
    for argument in
        room.split(' ').chain(["-T", script, "-pie", "--no-dynamic-linker", "-znorelro"])
    {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
}
