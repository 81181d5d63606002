"""`melwave.torch`, on a CPU. peer/check_gpu_batch.py does the same on a GPU."""

import copy
import io
import subprocess
import sys
import tempfile
import unittest
import wave
from importlib.util import find_spec

import melwave
import numpy as np
from test_f0 import PITCHED
from test_vocoder import CHECKOUT, agreement_db, voiced

if not find_spec("torch"):
    raise unittest.SkipTest("needs PyTorch")

import torch

CLIP = CHECKOUT / "data/demo/synthetic-02.flac"


class Module(unittest.TestCase):
    def setUp(self) -> None:
        self.plain = melwave.Vocoder(PITCHED, "hifigan", seed=4)
        self.vocoder = melwave.torch.Vocoder(PITCHED, "hifigan", seed=4)
        self.mel = torch.from_numpy(voiced(self.plain, 30))
        self.speech = torch.from_numpy(self.plain(self.mel))

    def test_each_way_of_calling_gets_the_shape_that_it_expects(self) -> None:
        batch, speech = self.mel.expand(2, -1, -1), self.speech.expand(2, -1)
        for mel, called, decoded in [
            (batch, speech[:, None], speech),
            (batch[:1], speech[:1, None], speech[:1]),
            (batch.mT, speech, speech),
            (batch.mT[:1], speech[:1], speech[:1]),
            (self.mel, speech[:1], self.speech),
            (self.mel.T, self.speech, self.speech),
        ]:
            self.assertTrue(torch.equal(self.vocoder(mel), called) and torch.equal(self.vocoder.decode(mel), decoded))

    def test_a_square_goes_by_layout_or_by_its_values(self) -> None:
        import soundfile

        square = torch.from_numpy(self.plain.mel(soundfile.read(CLIP)[0]))[None, :, 20:100]
        expected = self.vocoder.decode(square, layout="bands-first")
        self.assertTrue(torch.equal(self.vocoder(square)[0], expected))
        self.assertTrue(torch.equal(self.vocoder(square.mT), expected))
        flat = torch.full((1, 80, 80), -5.0)
        self.assertEqual(self.vocoder(flat).ndim, 3)
        self.assertEqual(melwave.torch.Vocoder(PITCHED, "hifigan", layout="frames-first")(flat).ndim, 2)

    def test_lengths_pitch_and_mels_may_be_any_kind_of_tensor(self) -> None:
        lengths, f0 = torch.tensor([30, 11]), torch.full((2, 30), 200.0)
        for dtype in torch.float16, torch.bfloat16, torch.float64:
            mels = self.mel.expand(2, -1, -1).to(dtype).requires_grad_()
            speech = self.vocoder.to(dtype).decode(mels, lengths, f0.to(dtype))
            self.assertTrue(speech.dtype == torch.float32 and not speech.requires_grad)
            np.testing.assert_array_equal(speech, self.plain.batch(mels, [30, 11], f0))

    def test_the_resampler_for_a_gpu_keeps_the_band_and_lets_no_alias_in(self) -> None:
        time = np.arange(86 * 256) / 22050
        sound = np.hanning(len(time)) * sum(np.sin(2 * np.pi * hertz * time) for hertz in (90, 3700, 4100, 10500))
        for rate in 8000, 24000, 48001:
            vocoder = melwave.torch.Vocoder(PITCHED, "hifigan", output_rate=rate)
            got = vocoder._at_output_rate(torch.tensor(sound, dtype=torch.float32).expand(2, -1), [86, 40]).numpy()
            self.assertEqual(got.shape, (2, vocoder.samples(86)))
            np.testing.assert_array_equal(got[1], got[0] * (np.arange(got.shape[1]) < vocoder.samples(40)))
            own = np.arange(got.shape[1]) / rate
            tones = sum(np.sin(2 * np.pi * hertz * own) for hertz in (90, 3700, 4100, 10500) if 2 * hertz < rate)
            self.assertGreater(agreement_db(got[0], np.interp(own, time, np.hanning(len(time))) * tones), 70)

    def test_it_lives_inside_another_module(self) -> None:
        model = torch.nn.Sequential(torch.nn.Identity(), self.vocoder).eval().half()
        self.assertEqual((model.to("meta")[1].device.type, model.state_dict()), ("meta", {}))
        torch.save(model, file := io.BytesIO())
        for own in model, copy.deepcopy(model), torch.load(io.BytesIO(file.getvalue()), weights_only=False):
            with torch.inference_mode():
                self.assertTrue(torch.equal(own(self.mel[None])[0, 0], self.speech))


class Examples(unittest.TestCase):
    def test_each_writes_speech(self) -> None:
        for name, rate in ("vocos", 24000), ("hifigan", 22050), ("bigvgan", 48000), ("speecht5", 16000):
            with self.subTest(name), tempfile.TemporaryDirectory() as folder:
                script = CHECKOUT / f"examples/in_place_of_{name}.py"
                inputs = [] if name == "speecht5" else [CLIP]
                subprocess.run([sys.executable, script, *inputs, f"{folder}/out.wav"], check=True)
                with wave.open(f"{folder}/out.wav") as file:
                    self.assertEqual(file.getframerate(), rate)
                    self.assertGreater(np.frombuffer(file.readframes(rate), "<i2").std(), 10)
