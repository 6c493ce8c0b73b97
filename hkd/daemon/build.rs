fn main() {
    println!("cargo::rustc-link-arg-bins=-T{}/daemon.ld", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rerun-if-changed=daemon.ld");
}
