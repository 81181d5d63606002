//! With the `cuda` feature, compiles every `.cu` file under `src/kernels/cuda` to a fatbin that the binary embeds.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const SOURCES: &str = "src/kernels/cuda";
/// Machine code for Ampere, Ada and Hopper, and PTX for the cards after them.
const TARGETS: [&str; 2] =
    ["-gencode=arch=compute_80,code=[sm_80,compute_80]", "-gencode=arch=compute_90a,code=sm_90a"];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_CUDA").is_none() {
        return;
    }
    println!("cargo::rerun-if-changed={SOURCES}");
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    for source in kernel_sources(Path::new(SOURCES)) {
        let fatbin = out.join(source.strip_prefix(SOURCES).unwrap()).with_extension("fatbin");
        if !is_fresh(&fatbin) {
            compile(&source, &fatbin);
        }
    }
}

fn kernel_sources(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let nested = paths.flat_map(|path| if path.is_dir() { kernel_sources(&path) } else { vec![path] });
    nested.filter(|path| path.extension().is_some_and(|extension| extension == "cu")).collect()
}

/// Whether the fatbin is newer than this script and than all of melwave's files that nvcc read to make it.
fn is_fresh(fatbin: &Path) -> bool {
    let modified = |path: &Path| fs::metadata(path).and_then(|metadata| metadata.modified()).ok();
    let (Some(built), Ok(rule)) = (modified(fatbin), fs::read_to_string(fatbin.with_extension("d"))) else {
        return false;
    };
    let mut inputs = rule.split_whitespace().filter(|word| word.starts_with(SOURCES)).chain(["build.rs"]);
    inputs.all(|input| modified(Path::new(input)).is_some_and(|changed| changed < built))
}

fn compile(source: &Path, fatbin: &Path) {
    fs::create_dir_all(fatbin.parent().unwrap()).unwrap();
    let in_toolkit = |variable| env::var_os(variable).map(|home| Path::new(&home).join("bin/nvcc"));
    let nvcc = env::var_os("NVCC").map(PathBuf::from).or_else(|| in_toolkit("CUDA_HOME")).unwrap_or("nvcc".into());
    let status = Command::new(&nvcc)
        .args(["--fatbin", "-std=c++17", "-O3", "--threads=2", "-I", SOURCES, "-MD", "-MF"])
        .arg(fatbin.with_extension("d"))
        .args(TARGETS)
        .arg("-o")
        .args([fatbin, source])
        .status()
        .unwrap_or_else(|error| panic!("cannot run {}: {error}; install the CUDA toolkit or set NVCC", nvcc.display()));
    assert!(status.success(), "nvcc failed on {}", source.display());
}
