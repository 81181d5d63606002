//! Compiles every `.cu` file under `src/kernels` to a fatbin that the crate embeds.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use melwave_core::spectral::constants;

const SOURCES: &str = "src/kernels";
const HEADER: &str = "spectral_constants.cuh";
/// Ampere and Ada, Hopper, and both kinds of Blackwell.
const ARCHS: &str = "80,90,100,120";

pub fn compile_all() {
    println!("cargo::rerun-if-changed={SOURCES}");
    println!("cargo::rerun-if-env-changed=MELWAVE_CUDA_ARCHS");
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    write_header(&out.join(HEADER));
    let targets = targets();
    let stamp = out.join("targets");
    let same_targets = fs::read_to_string(&stamp).is_ok_and(|built| built == targets.join(" "));
    for source in kernel_sources(Path::new(SOURCES)) {
        let fatbin = out.join(source.strip_prefix(SOURCES).unwrap()).with_extension("fatbin");
        if !(same_targets && is_fresh(&fatbin, &out)) {
            compile(&source, &fatbin, &out, &targets);
        }
    }
    fs::write(stamp, targets.join(" ")).unwrap();
}

/// The model's constants, as the core defines them. A header that has not changed keeps its age.
fn write_header(path: &Path) {
    let line = |&(name, kind, value): &(&str, &str, f64)| match kind {
        "f32" => format!("constexpr float {name} = {:e}f;\n", value as f32),
        "u32" => format!("constexpr unsigned {name} = {value};\n"),
        _ => format!("constexpr int {name} = {value};\n"),
    };
    let text = format!("#pragma once\n{}", constants::ALL.iter().map(line).collect::<String>());
    if !fs::read_to_string(path).is_ok_and(|old| old == text) {
        fs::write(path, text).unwrap();
    }
}

fn nvcc<T>(run: impl FnOnce(&mut Command) -> std::io::Result<T>) -> T {
    let in_toolkit = |variable| env::var_os(variable).map(|home| Path::new(&home).join("bin/nvcc"));
    let nvcc = env::var_os("NVCC").map(PathBuf::from).or_else(|| in_toolkit("CUDA_HOME")).unwrap_or("nvcc".into());
    run(&mut Command::new(&nvcc))
        .unwrap_or_else(|error| panic!("cannot run {}: {error}; install the CUDA toolkit or set NVCC", nvcc.display()))
}

/// Machine code for the architectures asked for, or else those of `ARCHS` that the toolkit knows. PTX serves the rest.
fn targets() -> Vec<String> {
    let archs = env::var("MELWAVE_CUDA_ARCHS").unwrap_or_else(|_| {
        let known = String::from_utf8(nvcc(|nvcc| nvcc.arg("--list-gpu-code").output()).stdout).unwrap();
        let is_known = |arch: &&str| known.lines().any(|line| line.strip_prefix("sm_") == Some(arch));
        ARCHS.split(',').filter(is_known).collect::<Vec<_>>().join(",")
    });
    let machine_code = |arch: &str| match arch.trim() {
        "90" => "-gencode=arch=compute_90a,code=sm_90a".into(),
        // From the same PTX as the cards before Hopper, so that it is the code that the tests run.
        arch => format!("-gencode=arch=compute_80,code=sm_{arch}"),
    };
    archs.split(',').map(machine_code).chain(["-gencode=arch=compute_80,code=compute_80".into()]).collect()
}

fn kernel_sources(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let nested = paths.flat_map(|path| if path.is_dir() { kernel_sources(&path) } else { vec![path] });
    nested.filter(|path| path.extension().is_some_and(|extension| extension == "cu")).collect()
}

/// Whether the fatbin is newer than this script and than all of melwave's files that nvcc read to make it.
fn is_fresh(fatbin: &Path, out: &Path) -> bool {
    let modified = |path: &Path| fs::metadata(path).and_then(|metadata| metadata.modified()).ok();
    let (Some(built), Ok(rule)) = (modified(fatbin), fs::read_to_string(fatbin.with_extension("d"))) else {
        return false;
    };
    let sources =
        rule.split_whitespace().filter(|word| word.starts_with(SOURCES)).chain(["build/nvcc.rs"]).map(PathBuf::from);
    let mut inputs = sources.chain(rule.contains(HEADER).then(|| out.join(HEADER)));
    inputs.all(|input| modified(&input).is_some_and(|changed| changed < built))
}

fn compile(source: &Path, fatbin: &Path, out: &Path, targets: &[String]) {
    fs::create_dir_all(fatbin.parent().unwrap()).unwrap();
    let status = nvcc(|nvcc| {
        nvcc.args(["--fatbin", "-std=c++17", "-O3", "--threads=2", "-I", SOURCES, "-MD", "-MF"])
            .arg(fatbin.with_extension("d"))
            .arg("-I")
            .arg(out)
            .args(targets)
            .arg("-o")
            .args([fatbin, source])
            .status()
    });
    assert!(status.success(), "nvcc failed on {}", source.display());
}
