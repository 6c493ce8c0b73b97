//! Links the loader as a position-independent flat image.

fn main() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../platform/el2.ld");
    println!("cargo::rerun-if-changed={script}");
    // These are `hk_abi::image::MAX_FILE_BYTES`, and the size in the `Image` header.
    let room = "--defsym=__file_room=6M --defsym=__memory_room=16M";
    for argument in
        room.split(' ').chain(["-T", script, "-pie", "--no-dynamic-linker", "-znorelro"])
    {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
}
