//! Runs the real binary in a scratch folder.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

/// The flags of a WaveNet that trains in milliseconds on the fused kernels.
pub const TINY: [&str; 8] = [
    "--set=model.layers=3",
    "--set=model.dilation_cycle=3",
    "--set=model.residual=32",
    "--set=model.skip=32",
    "--set=model.cond=32",
    "--set=train.batch_size=3",
    "--set=train.segment_frames=2",
    "--set=train.warmup_steps=2",
];

/// `MELWAVE_BIN` lets the tests run on a machine other than the one that built them.
pub fn binary() -> PathBuf {
    let path = std::env::var_os("MELWAVE_BIN").unwrap_or(env!("CARGO_BIN_EXE_melwave").into());
    std::path::absolute(path).unwrap()
}

/// A path under the root of the checkout, which is where tests start.
pub fn in_checkout(path: &str) -> PathBuf {
    std::path::absolute(path).unwrap()
}

/// A symbolic link to a file.
pub fn symlink(target: &str, link: impl AsRef<Path>) {
    #[cfg(unix)]
    std::os::unix::fs::symlink(target, link).unwrap();
    #[cfg(windows)]
    std::os::windows::fs::symlink_file(target.replace('/', "\\"), link).unwrap();
}

/// Copies a folder of `tests/fixtures`.
pub fn copy_fixture(name: &str, to: &Path) {
    for entry in walkdir::WalkDir::new(in_checkout("tests/fixtures").join(name)).into_iter().map(Result::unwrap) {
        match entry.file_type().is_dir() {
            true => std::fs::create_dir_all(to.join(entry.relative_path())).unwrap(),
            false => _ = std::fs::copy(entry.path(), to.join(entry.relative_path())).unwrap(),
        }
    }
}

/// `melwave(folder).args([...]).json()`.
pub fn melwave(folder: impl AsRef<Path>) -> Melwave {
    let mut command = Command::new(binary());
    command.current_dir(folder);
    Melwave(command)
}

/// The command is public for what is not covered here, such as signals.
pub struct Melwave(pub Command);

pub struct Finished {
    pub stdout: String,
    pub stderr: String,
}

impl Melwave {
    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.0.args(arguments);
        self
    }

    /// Arguments that have no spaces in them, as one text.
    pub fn line(self, arguments: &str) -> Self {
        self.args(arguments.split_whitespace())
    }

    pub fn ok(self) -> Finished {
        self.ends_with(0)
    }

    /// Adds `--json`, and returns the result.
    pub fn json(self) -> Value {
        serde_json::from_str(&self.arg("--json").ok().stdout).unwrap()
    }

    /// Returns stderr, which must hold a cause and a remedy.
    pub fn fails(self, status: i32) -> String {
        let stderr = self.ends_with(status).stderr;
        assert!(stderr.contains("error: ") && (stderr.contains("\nhelp: ") || stderr.contains("--help")), "{stderr}");
        stderr
    }

    /// Runs to success, and returns the most memory seen that no file backs, in MiB.
    #[cfg(target_os = "linux")]
    pub fn heap_mib(mut self) -> usize {
        let mut child = self.0.spawn().unwrap();
        let mut peak = 0;
        while child.try_wait().unwrap().is_none() {
            let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
            let kib = status.split_once("RssAnon:").and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
            peak = peak.max(kib.unwrap_or(0) >> 10);
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        assert!(child.wait().unwrap().success(), "{:?}", self.0);
        peak
    }

    fn ends_with(mut self, expected: i32) -> Finished {
        let Output { status, stdout, stderr } = self.0.output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(status.code(), Some(expected), "{:?}\n{stdout}{stderr}", self.0);
        Finished { stdout, stderr }
    }
}

/// A gliding tone with overtones and a little noise, at 22,050 Hz. Its pitch depends on its length.
pub fn write_tone(path: impl AsRef<Path>, seconds: f64) {
    std::fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    let format = hound::WavSpec {
        channels: 1,
        sample_rate: 22050,
        bits_per_sample: 16,
        sample_format: hound::SampleFormat::Int,
    };
    let mut writer = hound::WavWriter::create(path, format).unwrap();
    let mut noise = 1u32;
    for index in 0..(seconds * 22050.0) as u32 {
        let time = f64::from(index) / 22050.0;
        let phase = std::f64::consts::TAU * (110.0 + 40.0 * seconds.fract()) * (time + 0.02 * (5.0 * time).sin());
        let voice: f64 = (1..=8).map(|harmonic| (f64::from(harmonic) * phase).sin() / f64::from(harmonic)).sum();
        noise = noise.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        writer
            .write_sample((5000.0 * voice * (1.0 + 0.5 * (9.0 * time).sin())) as i16 + (noise >> 16) as i16 / 128)
            .unwrap();
    }
    writer.finalize().unwrap();
}

/// The samples of a mono 16-bit WAV file, and its rate.
pub fn read_wav(path: impl AsRef<Path>) -> (Vec<i16>, u32) {
    let reader = hound::WavReader::open(path).unwrap();
    let format = reader.spec();
    assert_eq!((format.channels, format.bits_per_sample), (1, 16));
    (reader.into_samples().map(Result::unwrap).collect(), format.sample_rate)
}

/// A scratch folder with `wavs/{a,b,deep/c}.wav`, of 1.2, 0.3 and 0.05 s, and `run`, a tiny WaveNet trained on them.
pub fn with_tiny_model(flags: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, seconds) in [("a", 1.2), ("b", 0.3), ("deep/c", 0.05)] {
        write_tone(folder.path().join(format!("wavs/{name}.wav")), seconds);
    }
    melwave(&folder).line("train wavs --out run --steps 2").args(TINY).line(flags).ok();
    folder
}

/// Runs a script of the checkout, with the peer importable and melwave on the path, and returns its stdout.
pub fn python(script: &str, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    let mut command = Command::new("python3");
    command.arg(script).args(arguments).env("PYTHONPATH", "peer").env("PATH", path_with_melwave());
    // Tests run side by side, and PyTorch's threads spin while they wait for a core.
    command.env("OMP_NUM_THREADS", "1");
    Melwave(command).ok().stdout
}

pub fn path_with_melwave() -> std::ffi::OsString {
    let others = std::env::var_os("PATH").unwrap_or_default();
    std::env::join_paths([binary().parent().unwrap().into()].into_iter().chain(std::env::split_paths(&others))).unwrap()
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}
