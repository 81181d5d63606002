"""A pitch that the caller gives."""

import unittest

import melwave
import numpy as np
from test_vocoder import CHECKOUT, agreement_db, voiced

PITCHED = CHECKOUT / "tests/fixtures/models/pitched.safetensors"


class GivenPitch(unittest.TestCase):
    def test_a_call_and_a_stream_take_it_alike(self) -> None:
        vocoder = melwave.Vocoder(PITCHED, "chatterbox")
        mel = voiced(vocoder, 30)
        f0 = np.linspace(200, 260, 30)
        whole = vocoder(mel, f0=f0)
        self.assertLess(agreement_db(whole, vocoder(mel)), 10)
        np.testing.assert_array_equal(vocoder(mel, f0=np.zeros((1, 30))), vocoder(mel))
        stream = vocoder.stream()
        pieces = [stream.push(mel[:, start : start + 7], f0=f0[start : start + 7]) for start in range(0, 30, 7)]
        self.assertGreater(agreement_db(np.concatenate([*pieces, stream.finish()]), whole), 80)

    def test_a_wrong_one_is_refused(self) -> None:
        vocoder = melwave.Vocoder(PITCHED, "hifigan")
        mel = voiced(vocoder, 30)
        for f0, cause in (np.zeros(29), "29 values"), (np.full(30, np.nan), "NaN"), (np.zeros((2, 15)), "shape"):
            self.assertRaisesRegex(ValueError, cause, vocoder, mel, f0)
            self.assertRaisesRegex(ValueError, cause, vocoder.stream().push, mel, f0)
        self.assertRaisesRegex(ValueError, "no pitch source", melwave.Vocoder("griffin-lim"), mel, np.zeros(30))
