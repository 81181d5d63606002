#![allow(clippy::print_stdout, reason = "a build script talks to cargo so")]

#[cfg(feature = "toolkit")]
mod nvcc;

fn main() {
    println!("cargo::rerun-if-changed=build");
    #[cfg(feature = "toolkit")]
    nvcc::compile_all();
}
