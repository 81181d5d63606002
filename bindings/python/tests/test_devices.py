"""Names of GPUs, on an emulated machine: tests/emulator/run python bindings/python/tests/test_devices.py"""

import os
import subprocess
import sys
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1] / "melwave/_device.py"
# The emulator fills a card's UUID with 0xa0 plus its place on the bus.
PRELUDE = f"""
import ctypes, os, runpy, sys, types
module = runpy.run_path({str(SOURCE)!r})
native_id = module["native_id"]
def card(device): return int(native_id(device)[4:6], 16) - 0xA0
"""


def answer(program: str, **variables: str) -> str:
    """What `program` prints on a machine with four cards, of which the third on the bus is the fastest."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("CUDA_")}
    environment = {**inherited, "EMULATOR_CARDS": "4", "EMULATOR_FASTEST": "2", **variables}
    return subprocess.check_output([sys.executable, "-c", PRELUDE + program], env=environment, text=True).strip()


@unittest.skipUnless("EMULATOR_HOME" in os.environ, "needs the emulator")
class Names(unittest.TestCase):
    def test_numbers_are_the_drivers(self) -> None:
        program = "print(card('cuda'), card('cuda:0'), card(' CUDA:1'), card(1), card('1'))"
        self.assertEqual(answer(program), "2 2 0 0 0")
        self.assertEqual(answer(program, CUDA_DEVICE_ORDER="PCI_BUS_ID"), "0 0 1 1 1")
        self.assertEqual(answer(program, CUDA_VISIBLE_DEVICES="3,0"), "3 3 2 2 2")

    def test_cuda_is_the_device_of_the_current_context(self) -> None:
        program = """
driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 3)
driver.cuCtxSetCurrent(context)
print(module["indexed"]("cuda"), card("cuda"), card("cuda:0"))
"""
        self.assertEqual(answer(program), "cuda:3 3 2")

    def test_cuda_is_pytorchs_current_device_once_it_has_one(self) -> None:
        program = """
for started in False, True:
    sys.modules["torch.cuda"] = types.SimpleNamespace(is_initialized=lambda: started, current_device=lambda: 2)
    print(card("cuda"))
"""
        self.assertEqual(answer(program).split(), ["2", "1"])

    def test_naming_a_card_imports_no_pytorch_sets_no_variable_and_opens_no_context(self) -> None:
        program = """
before = os.popen("env").read()
card("cuda")
print("torch" in sys.modules, os.popen("env").read() == before)
"""
        self.assertEqual(answer(program, EMULATOR_CONTEXT_LOG="/dev/stdout"), "False True")

    def test_a_number_past_the_last_is_answered_with_those_that_exist(self) -> None:
        program = "try: native_id('cuda:2')\nexcept ValueError as error: print(error)"
        expected = 'there is no GPU cuda:2 in this process\nhelp: use device="cuda:0" or "cuda:1"'
        self.assertEqual(answer(program, CUDA_VISIBLE_DEVICES="3,0"), expected)

    def test_the_native_half_gets_other_ids_and_those_of_a_machine_without_a_gpu(self) -> None:
        self.assertEqual(answer("print(*map(native_id, ['cpu', 'GPU-a1', 'cuda:x']))"), "cpu GPU-a1 cuda:x")
        self.assertEqual(answer("print(native_id('cuda'))", CUDA_VISIBLE_DEVICES=""), "cuda:0")


if __name__ == "__main__":
    unittest.main()
