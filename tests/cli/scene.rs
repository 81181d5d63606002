//! A scratch folder with a few short clips, for tests that train.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::{Melwave, TINY, melwave, write_tone};

pub const WAVENET: &str = "--set=model.layers=5";
pub const LSTM: &str = "--config=lstm-small --set=model.layers=3 --set=model.embed=32 --set=model.hidden=32 \
                        --set=model.head=32 --set=model.cond=32 --set=model.dropout=0.3 --set=train.carry_state=true";
pub const SPECTRAL: &str = "--config=spectral-small --set=model.source=none --set=model.rounds=1 --set=model.stages=3 \
                            --set=model.width=8 --set=mel.n_fft=256 --set=mel.hop=128 --set=mel.mels=20 \
                            --set=train.segment_frames=10";
pub const PITCHED: &str = "--config=spectral-small --set=model.source=pitch --set=model.rounds=1 --set=model.stages=3 \
                           --set=model.width=8 --set=mel.n_fft=512 --set=mel.mels=40 --set=train.segment_frames=10";
/// Longer than most clips, so that a batch's items differ in length.
const SHAPE: &str = "--set=train.batch_size=3 --set=train.segment_frames=3 --set=train.warmup_steps=2 \
                     --set=train.log_every=1";
pub const ENDLESS: &str = "--steps=1000000";

pub struct Scene(tempfile::TempDir);

impl Scene {
    pub fn new() -> Self {
        let scene = Self(tempfile::tempdir().unwrap());
        for (index, frames) in [1, 2, 1, 2, 2, 4, 7].into_iter().enumerate() {
            write_tone(scene.path(&format!("audio/{index}.wav")), (frames * 256 + 100 + index) as f64 / 22050.0);
        }
        scene
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn melwave(&self, arguments: &str) -> Melwave {
        melwave(&self.0).line(arguments)
    }

    /// Trains on the clips.
    pub fn train(&self, out: &str, flags: &str) -> Melwave {
        self.train_on("audio", out, flags)
    }

    /// A tiny WaveNet in f32 on the CPU, unless `flags` say otherwise.
    pub fn train_on(&self, input: &str, out: &str, flags: &str) -> Melwave {
        let unless = |name: &str, default| (!flags.contains(name)).then_some(default);
        self.melwave(&format!("train {input} --out {out}"))
            .args(unless("lstm", &TINY[..]).filter(|_| !flags.contains("spectral")).unwrap_or_default())
            .args(unless("--device-ids", &["--device-ids=cpu"]).unwrap_or_default())
            .args(unless("--precision", &["--precision=f32"]).unwrap_or_default())
            .line(SHAPE)
            .line(flags)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// The whole lines of a run's metrics, without the speeds, which never repeat.
    pub fn metrics(&self, run: &str) -> Vec<Value> {
        let text = fs::read_to_string(self.path(run).join("metrics.jsonl")).unwrap_or_default();
        let parse = |line: &str| {
            let mut metric: Value = serde_json::from_str(line).unwrap();
            metric.as_object_mut().unwrap().remove("samples_per_second");
            metric
        };
        text.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(parse).collect()
    }

    pub fn losses(&self, run: &str) -> Vec<f64> {
        self.metrics(run).iter().filter_map(|metric| metric["loss"].as_f64()).collect()
    }

    /// Oldest first.
    pub fn checkpoints(&self, run: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path(run).join("checkpoints")).into_iter().flatten();
        let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        files.retain(|file| file.extension().is_some_and(|last| last == "safetensors"));
        files.sort();
        files
    }

    /// Starts a command, and returns once it has logged a step.
    pub fn under_way(&self, run: &str, command: Melwave) -> Running {
        let before = self.losses(run).len();
        let running = Running::start(command);
        wait_until(|| self.losses(run).len() > before);
        running
    }

    /// Losses, validations and gradient norms are equal to rounding.
    pub fn assert_agree(&self, run: &str, expected: &str) {
        let got = self.metrics(run);
        let expected = self.metrics(expected);
        assert!(got.len() == expected.len() && !got.is_empty(), "{run}");
        for (got, expected) in got.iter().zip(&expected) {
            for (key, tolerance) in
                [("step", 0.5), ("loss", 1e-4), ("valid_nll", 1e-4), ("valid_loss", 1e-4), ("grad_norm", 1e-3)]
            {
                let [a, b] = [got, expected].map(|metric| metric[key].as_f64().unwrap_or(0.0));
                assert!((a - b).abs() < tolerance, "{run}: {got} is not {expected}");
            }
        }
    }

    /// Weights, optimizer, average, carried state and metrics are equal to the bit.
    pub fn assert_identical(&self, run: &str, expected: &str) {
        assert_eq!(self.metrics(run), self.metrics(expected), "{run}");
        let last = |run| fs::read(self.checkpoints(run).last().unwrap()).unwrap();
        assert!(last(run) == last(expected), "{run}: the last checkpoint differs");
        for name in ["model.safetensors", "best.safetensors"] {
            assert!(self.read(&format!("{run}/{name}")) == self.read(&format!("{expected}/{name}")), "{run}/{name}");
        }
    }
}

pub fn step_of(checkpoint: &Path) -> u64 {
    checkpoint.file_stem().unwrap().to_str().unwrap().trim_start_matches("step-").parse().unwrap()
}

pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(60), "waited in vain");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// A process that ends with the test, even one that fails.
pub struct Running(pub Child);

impl Running {
    pub fn start(Melwave(mut command): Melwave) -> Self {
        Self(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    }

    #[cfg(unix)]
    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    /// Returns stdout and stderr.
    pub fn ends_with(mut self, status: i32) -> (String, String) {
        wait_until(|| self.has_ended());
        let stdout = self.0.stdout.take().map(|pipe| std::io::read_to_string(pipe).unwrap()).unwrap_or_default();
        let stderr = self.0.stderr.take().map(|pipe| std::io::read_to_string(pipe).unwrap()).unwrap_or_default();
        assert_eq!(self.0.wait().unwrap().code(), Some(status), "{stdout}{stderr}");
        (stdout, stderr)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
