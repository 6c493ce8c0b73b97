//! Links the monitor as a position-independent flat image.

fn main() {
    println!("cargo::rerun-if-changed=monitor.ld");
    println!("cargo::rustc-link-arg=-T{}/monitor.ld", env!("CARGO_MANIFEST_DIR"));
    for argument in ["-pie", "--no-dynamic-linker", "-znorelro"] {
        println!("cargo::rustc-link-arg={argument}");
    }
}
