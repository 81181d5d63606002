"""Batches, another output rate and pickles."""

import importlib.metadata
import pickle
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import melwave
import numpy as np
from test_f0 import PITCHED
from test_vocoder import MODELS, agreement_db, open_model, voiced


class Batches(unittest.TestCase):
    def test_an_item_equals_that_item_alone(self) -> None:
        random = np.random.default_rng(0)
        for vocoder in [*map(open_model, MODELS), melwave.Vocoder(PITCHED, "chatterbox", output_rate=44100)]:
            lengths = [14, 0, 1, *random.integers(2, 14, 3)]
            whole = voiced(vocoder, 40)
            mels = np.stack([whole[:, item : item + 14] for item in range(len(lengths))])
            is_padding = (np.arange(14) >= np.array(lengths)[:, None])[:, None]
            speech = vocoder.batch(np.where(is_padding, np.nan, mels), lengths)
            self.assertEqual(speech.shape, (len(lengths), vocoder.samples(14)))
            for got, mel, length in zip(speech, mels, lengths):
                alone = vocoder(mel[:, :length], layout="bands-first")
                np.testing.assert_array_equal(got, np.pad(alone, (0, len(got) - len(alone))))
            np.testing.assert_array_equal(vocoder.batch(np.where(is_padding, 0, mels).swapaxes(1, 2)), speech)

    def test_each_item_has_its_own_pitch(self) -> None:
        vocoder = melwave.Vocoder(PITCHED, "hifigan")
        mel, f0 = voiced(vocoder, 20), np.linspace([150, 300], [180, 250], 20).T
        speech = vocoder.batch([mel, mel], [20, 12], f0[:, None])
        np.testing.assert_array_equal(speech[0], vocoder(mel, f0[0]))
        np.testing.assert_array_equal(speech[1, : 12 * 256], vocoder(mel[:, :12], f0[1, :12]))

    def test_mistakes_are_named(self) -> None:
        vocoder = melwave.Vocoder(PITCHED, "hifigan")
        mel = voiced(vocoder, 20)
        for arguments, cause in [
            ((mel,), r"give \[batch, 80, frames\]"),
            (([mel[:79]],), "has 80 mel bands"),
            (([mel, mel * np.nan],), "item 1 .*NaN"),
            (([mel, np.exp(mel)],), "(?s)item 1 .*trust_mels=True"),
            (([mel, mel], None, np.zeros((20, 2))), r"must be \[2, 20\]"),
            *((([mel, mel], wrong), "from 0 to 20") for wrong in ([20], [20, 21], [-1, 3], [0.5, 1], [True, True], 20)),
        ]:
            with self.subTest(cause), self.assertRaisesRegex(ValueError, cause):
                vocoder.batch(*arguments)


class OutputRate(unittest.TestCase):
    def test_calls_and_streams_are_the_same_sound_at_that_rate(self) -> None:
        plain = melwave.Vocoder(PITCHED, "bigvgan")
        mel = voiced(plain, 45)
        for rate in 8000, 44100, 48000:
            vocoder = melwave.Vocoder(PITCHED, "bigvgan", output_rate=rate)
            speech = vocoder(mel)
            self.assertEqual((vocoder.rate, vocoder.mel_rate, len(speech)), (rate, 24000, 45 * 256 * rate // 24000))
            # Both last as long, so their spectra have the same bins. These reach 3 kHz.
            low = [np.fft.rfft(own * np.hanning(len(own)), norm="forward")[:1440] for own in (speech, plain(mel))]
            self.assertGreater(agreement_db(*(spectrum.view(spectrum.real.dtype) for spectrum in low)), 60)

            stream, pieces = vocoder.stream(), []
            for frame in range(45):
                pieces.append(stream.push(mel[:, frame : frame + 1]))
                self.assertGreaterEqual(sum(map(len, pieces)), vocoder.samples(max(frame + 1 - stream.lookahead, 0)))
            self.assertGreater(agreement_db(np.concatenate([*pieces, stream.finish()]), speech), 80)

    def test_a_mel_is_made_of_samples_at_that_rate(self) -> None:
        def loudest_band(vocoder: melwave.Vocoder) -> tuple[tuple[int, ...], int]:
            mel = vocoder.mel(0.3 * np.sin(2 * np.pi * 900 * np.arange(vocoder.rate) / vocoder.rate))
            return mel.shape, int(mel.mean(1).argmax())

        self.assertEqual(*(loudest_band(melwave.Vocoder("griffin-lim", output_rate=rate)) for rate in (None, 48000)))

    def test_a_wrong_one_is_refused(self) -> None:
        for rate in 48, 0, -1, 44.1, 10**7, 10**20:
            self.assertRaisesRegex(ValueError, "(?s)output_rate.*48000", melwave.Vocoder, PITCHED, output_rate=rate)


class Package(unittest.TestCase):
    def test_a_pickle_speaks_alike_without_the_files_that_it_was_opened_from(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "mel.toml").write_text("[mel]\nrecipe = 'sv2tts'\nfmin = 70.1")
            model = shutil.copy(PITCHED, folder)
            vocoder = melwave.Vocoder(model, Path(folder, "mel.toml"), seed=5, output_rate=8000)
        for own in vocoder, *(open_model(model, seed=2) for model in MODELS):
            mel = voiced(own, 20)
            np.testing.assert_array_equal(pickle.loads(pickle.dumps(own))(mel), own(mel))

    def test_it_has_the_programs_version_and_imports_no_pytorch(self) -> None:
        self.assertEqual(melwave.__version__, importlib.metadata.version("melwave"))
        self.assertIn(f" {melwave.__version__} ", subprocess.check_output(["melwave", "--version"], text=True))
        subprocess.run([sys.executable, "-c", "import sys, melwave; assert 'torch' not in sys.modules"], check=True)
