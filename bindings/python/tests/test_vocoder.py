"""The installed package against the `melwave` on the path: python -m unittest discover bindings/python/tests"""

from __future__ import annotations

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
import unittest
import wave
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import melwave
import numpy as np

# So that every processor computes in f32, in which a stream is held to the whole clip.
os.environ["MELWAVE_MAX_ISA"] = "avx512"
CHECKOUT = Path(__file__).resolve().parents[3]
LSTM = CHECKOUT / "tests/fixtures/run-format-1"
MODELS = ("universal", "griffin-lim", LSTM)
# Raises its own memory limit step by step until each call fits. An abort ends it with a signal.
UNDER_LIMITS = """
import resource, sys, numpy as np, melwave

def once_it_fits(call):
    for mib in range(0, 2000, 3):
        used = int(open("/proc/self/status").read().split("VmData:")[1].split()[0]) << 10
        resource.setrlimit(resource.RLIMIT_DATA, (used + (mib + 1 << 20), resource.RLIM_INFINITY))
        try:
            result = call()
            assert mib > 0, "the limit had no effect"
            return result
        except MemoryError:
            pass
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, (resource.RLIM_INFINITY,) * 2)
    raise AssertionError("it never fits")

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
noise = np.random.default_rng(0).normal(0, 0.05, 10_000_000).astype(np.float32)
vocoder = once_it_fits(lambda: melwave.Vocoder(sys.argv[1], sys.argv[2] or None))
mel = once_it_fits(lambda: vocoder.mel(noise))[:, :1200]
assert len(once_it_fits(lambda: vocoder(mel))) == 1200 * vocoder.hop
held, stream = vocoder.stream(), once_it_fits(vocoder.stream)
assert len(once_it_fits(lambda: stream.push(mel))) + len(stream.finish()) == 1200 * vocoder.hop
"""


def recipe_for(model: str | Path) -> str | None:
    return "tacotron2" if model == "universal" else None


def open_model(model: str | Path, seed: int = 0) -> melwave.Vocoder:
    return melwave.Vocoder(model, recipe_for(model), seed=seed)


def voiced(vocoder: melwave.Vocoder, frames: int = 60) -> np.ndarray:
    """The mel of a gliding tone with overtones."""
    time = np.arange(frames * vocoder.hop) / vocoder.rate
    phase = 2 * np.pi * 140 * (time + 0.02 * np.sin(5 * time))
    noise = np.random.default_rng(0).normal(0, 0.003, len(time))
    return vocoder.mel(sum(0.1 * np.sin(n * phase) / n for n in range(1, 20)) + noise)


def agreement_db(got: np.ndarray, expected: np.ndarray) -> float:
    return float(10 * np.log10(np.sum(expected**2) / (np.sum((got - expected) ** 2) + 1e-20)))


class Speaking(unittest.TestCase):
    def test_the_samples_are_those_of_synth(self) -> None:
        for model in MODELS:
            vocoder = open_model(model, seed=3)
            mel = voiced(vocoder)
            with self.subTest(model), tempfile.TemporaryDirectory() as folder:
                np.save(f"{folder}/mel.npy", mel)
                command = ["melwave", "synth", model, "mel.npy", "--seed=3", "--out=got.wav", "--device-ids=cpu"]
                command += ["--recipe=tacotron2"] if recipe_for(model) else []
                subprocess.run(command, cwd=folder, check=True, capture_output=True)
                with wave.open(f"{folder}/got.wav") as file:
                    self.assertEqual(file.getframerate(), vocoder.rate)
                    expected = np.frombuffer(file.readframes(file.getnframes()), "<i2")
                samples = vocoder(mel)
                self.assertEqual((samples.dtype, samples.shape), (np.float32, (mel.shape[1] * vocoder.hop,)))
                np.testing.assert_allclose(np.clip(samples * 32768, -32768, 32767), expected, atol=0.51)

    def test_every_shape_order_and_float_type_reads_alike(self) -> None:
        vocoder = melwave.Vocoder("griffin-lim")
        mel = voiced(vocoder, 20)
        for same in mel.T, mel[None], np.asfortranarray(mel), mel.astype(">f8"), mel.repeat(2, 1)[:, ::2], mel.tolist():
            np.testing.assert_array_equal(vocoder(same), vocoder(mel))
        square = voiced(vocoder, 90)[:, :80]
        np.testing.assert_array_equal(vocoder(square.T, layout="frames-first"), vocoder(square, layout="bands-first"))
        np.testing.assert_array_equal(vocoder(square), vocoder(square, layout="bands-first"))

    def test_a_recipe_is_a_name_a_file_or_a_dict(self) -> None:
        stats = np.array([[-4.0] * 80, [2.0] * 80])
        with tempfile.TemporaryDirectory() as folder:
            np.save(stats_file := Path(folder, 'a "b" é.npy'), stats)
            file = Path(folder, "mel.toml")
            file.write_text(f"[mel]\nrecipe = 'hifigan'\nrate = 16000\nstats = '{stats_file.name}'", "utf-8")
            plain = voiced(melwave.Vocoder("universal", {"recipe": "hifigan", "rate": np.int64(16000)}))
            dicts = [{"recipe": "hifigan", "rate": 16000, "stats": given} for given in (stats, list(stats), stats_file)]
            for recipe in file, str(file), *dicts:
                vocoder = melwave.Vocoder("universal", recipe)
                self.assertEqual(vocoder.rate, 16000)
                np.testing.assert_allclose(voiced(vocoder), (plain + 4) / 2, atol=1e-5)

    @unittest.skipUnless(find_spec("torch"), "needs PyTorch")
    def test_a_tensor_may_have_a_gradient_or_be_bfloat16(self) -> None:
        import torch

        vocoder = melwave.Vocoder("griffin-lim", device=torch.device("cpu"))
        mel = torch.from_numpy(voiced(vocoder, 20)).bfloat16()
        np.testing.assert_array_equal(vocoder(mel.clone().requires_grad_()), vocoder(mel.float().numpy()))

    def test_mistakes_are_answered_in_the_words_of_python(self) -> None:
        vocoder = melwave.Vocoder("griffin-lim")
        mel = voiced(vocoder)
        for mistake, cause in [
            (lambda: vocoder(mel[:79]), "has 80 mel bands"),
            (lambda: vocoder(np.stack([mel, mel])), r"shape \[2, 80, 61\]"),
            (lambda: vocoder(mel[:, 0]), r"shape \[80\]"),
            (lambda: vocoder(mel * np.nan), "NaN"),
            (lambda: vocoder(np.exp(mel)), "(?s)logarithm.*trust_mels=True"),
            (lambda: vocoder(mel.astype(int)), "must be floats"),
            (lambda: vocoder(mel, layout="sideways"), "bands-first"),
            (lambda: vocoder.mel(np.zeros((2, 9000))), "one channel"),
            (lambda: vocoder.mel(np.zeros(3)), "at least 256 samples"),
            (lambda: vocoder.stream().push(mel.T), r"takes \[80, frames\]"),
            (lambda: melwave.Vocoder("universal"), r'recipe="tacotron2" \(these fit: tacotron2, .*matcha'),
            (lambda: melwave.Vocoder("universal", {"fmax": 1e6}), 'recipe={"fmax": VALUE}'),
            (lambda: melwave.Vocoder("universal", {"n_mels": 80}), "did you mean mel.mels"),
            (lambda: melwave.Vocoder("missing"), "missing does not exist"),
            (lambda: melwave.Vocoder("griffin-lim", "hifigun"), "hifigan"),
            (lambda: melwave.Vocoder(LSTM, device="cuda:99"), "CUDA|GPU"),
        ]:
            with self.subTest(cause), self.assertRaisesRegex(ValueError, cause):
                mistake()
        self.assertEqual(len(melwave.Vocoder("griffin-lim", trust_mels=True)(np.exp(mel))), 61 * 256)

    def test_pieces_of_any_size_agree_with_the_whole(self) -> None:
        vocoder = open_model("universal")
        mel = voiced(vocoder, 130)
        for size in 1, 7, 100:
            stream = vocoder.stream()
            self.assertRaises(ValueError, stream.push, mel * np.nan)
            pieces = [stream.push(mel[:, start : start + size]) for start in range(0, mel.shape[1], size)]
            pieces += stream.push(mel[:, :0]), stream.finish()
            self.assertLessEqual(len(pieces[-1]), stream.lookahead * vocoder.hop)
            self.assertGreater(agreement_db(np.concatenate(pieces), vocoder(mel)), 35)
            self.assertRaisesRegex(RuntimeError, "finished", stream.push, mel)


class InAProcess(unittest.TestCase):
    def test_threads_share_a_vocoder(self) -> None:
        for vocoder in map(open_model, MODELS):
            mels = [voiced(vocoder, 10 + frames) for frames in range(8)]
            with ThreadPoolExecutor(4) as threads:
                for got, mel in zip(threads.map(vocoder, mels), mels):
                    np.testing.assert_array_equal(got, vocoder(mel))

    def test_other_threads_run_and_ctrl_c_ends_a_call(self) -> None:
        vocoder = melwave.Vocoder(CHECKOUT / "models/ljspeech.safetensors")
        mel = voiced(vocoder, 4)
        before = vocoder(mel)
        self.addCleanup(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        with self.assertRaises(KeyboardInterrupt):
            # An hour of speech. The timer needs the GIL to fire.
            long = np.tile(mel, 60_000)
            threading.Timer(1, signal.raise_signal, (signal.SIGINT,)).start()
            vocoder(long)
        np.testing.assert_array_equal(vocoder(mel), before)

    @unittest.skipUnless(sys.platform == "linux", "reads /proc and sets RLIMIT_DATA")
    def test_a_call_that_does_not_fit_raises_and_changes_nothing(self) -> None:
        for model in MODELS:
            with self.subTest(model):
                subprocess.run([sys.executable, "-c", UNDER_LIMITS, model, recipe_for(model) or ""], check=True)

    @unittest.skipUnless(hasattr(os, "fork"), "needs fork")
    def test_the_child_of_a_fork_speaks_as_its_parent(self) -> None:
        for model in MODELS:
            vocoder = open_model(model)
            expected, stream = vocoder(voiced(vocoder)), vocoder.stream()

            def speak(model=model, vocoder=vocoder, expected=expected, stream=stream) -> None:
                for own in vocoder, open_model(model):
                    np.testing.assert_array_equal(own(voiced(own)), expected)
                self.assertRaisesRegex(RuntimeError, "process", stream.finish)

            child = multiprocessing.get_context("fork").Process(target=speak, daemon=True)
            child.start()
            child.join(60)
            self.assertEqual(child.exitcode, 0)
            self.assertEqual(len(stream.finish()), 0)
