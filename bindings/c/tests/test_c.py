"""Tests the C library from C, against the `melwave` on PATH.

    cargo build --release -p melwave-c && python bindings/c/tests/test_c.py Native
    cargo build --release -p melwave-c --target aarch64-unknown-linux-gnu && python bindings/c/tests/test_c.py Arm

The first needs valgrind. The second needs gcc for aarch64 and qemu-aarch64.
"""

import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np
import soundfile

BINDING = Path(__file__).resolve().parents[1]
ROOT = BINDING.parents[1]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
MODEL = ROOT / "models/universal-small.safetensors"
# A processor with bf16 would compute in that.
ENVIRONMENT = os.environ | {"MELWAVE_MAX_ISA": "avx512", "QEMU_LD_PREFIX": "/usr/aarch64-linux-gnu"}
VALGRIND = ["valgrind", "-q", "--leak-check=full", "--error-exitcode=99"]


def run(*command: str | Path, status: int = 0) -> subprocess.CompletedProcess[bytes]:
    done = subprocess.run(command, capture_output=True, env=ENVIRONMENT)
    assert done.returncode == status, f"{command} gave {done.returncode}:\n{done.stderr.decode()}"
    return done


class Programs(unittest.TestCase):
    compiler = "cc"
    libraries = TARGET / "release"

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def build(self, source: str, library: str) -> Path:
        program = self.folder / Path(source).stem
        flags = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-g", f"-I{BINDING}/include"]
        linked = [f"{self.libraries}/{library}", f"-Wl,-rpath,{self.libraries}", "-lm", "-pthread"]
        run(self.compiler, *flags, BINDING / source, *linked, "-o", program)
        return program

    def assert_speaks_as_the_command_line(self, frames: int, *example: str | Path) -> None:
        """For the same pitch. The command line runs on this machine's own instructions, in f32."""
        folder = self.folder
        run("melwave", "preprocess", ROOT / "data/demo/synthetic-02.flac", "--npy", "--out", folder / "set")
        mel = np.load(folder / "set/mel/synthetic-02.npy").T[:frames]
        f0 = np.linspace(160, 240, frames, dtype=np.float32)
        for name, values in dict(mel=mel, f0=f0).items():
            np.save(folder / f"{name}.npy", values)
            values.tofile(folder / f"{name}.f32")
        options = ["--f0", f"{folder}/f0.npy", "--recipe", "tacotron2", "--precision", "f32"]
        run("melwave", "synth", MODEL, folder / "mel.npy", *options, "--out", folder / "expected.wav")
        expected = soundfile.read(folder / "expected.wav")[0]

        spoken = run(*example, "universal-small", "tacotron2", folder / "mel.f32", folder / "f0.f32").stdout
        error = np.frombuffer(spoken, np.float32).clip(-1, 1) - expected
        decibels = 10 * np.log10(np.sum(expected**2) / np.sum(error**2))
        print(f"{self.id()}: the same samples to {decibels:.1f} dB")
        self.assertGreater(decibels, 45)


class Native(Programs):
    def test_the_example_speaks_as_the_command_line_and_is_clean(self) -> None:
        example = self.build("examples/speak.c", "libmelwave_c.a")
        self.assert_speaks_as_the_command_line(50, *VALGRIND, example)

        ragged = f"{self.folder}/ragged.f32"
        Path(ragged).write_bytes(bytes(12))
        for arguments, cause in [
            (["missing", "hifigan", ragged], "there is no model missing"),
            ([ragged, "hifigan", ragged], "cannot load the model"),
            ([f"{ROOT}/tests/fixtures/models/wavenet.safetensors", "hifigan", ragged], "not a spectral one"),
            (["universal-small", "hifi", ragged], 'the recipe "hifi" is unknown'),
            (["universal-small", "hifigan", ragged], "the mel has 3 values"),
        ]:
            self.assertIn(cause, run(*VALGRIND, example, *arguments, status=1).stderr.decode())

    def test_every_function_is_clean_with_right_and_wrong_arguments(self) -> None:
        program = self.build("tests/interface.c", "libmelwave_c.so")
        run(*VALGRIND, program, "calls", MODEL)
        run(program, "memory", MODEL)

    def test_the_header_declares_what_the_library_exports_and_suits_cpp(self) -> None:
        header = BINDING / "include/melwave.h"
        exported = run("nm", "-D", "--defined-only", "-j", self.libraries / "libmelwave_c.so").stdout.decode().split()
        self.assertEqual(set(re.findall(r"(melwave_\w+)\(", header.read_text())), set(exported))
        run("c++", "-fsyntax-only", "-Wall", "-Werror", "-xc++", header)


def innermost_loops(function: str) -> list[str]:
    """In a disassembly: from the target of each backward branch to that branch, where no other lies between."""
    loops = []
    last_end = 0
    for branch in re.finditer(r"^ *\w+:\t(?:b|b\.\w+|[ct]bn?z)\t(?:.*, )?(\w+) <.*$", function, re.MULTILINE):
        start = function.find(f" {branch[1]}:\t", 0, branch.start())
        if start >= last_end:
            loops.append(function[start : branch.end()])
        if start >= 0:
            last_end = branch.end()
    return loops


class Arm(Programs):
    compiler = "aarch64-linux-gnu-gcc"
    libraries = TARGET / "aarch64-unknown-linux-gnu/release"

    def test_the_example_speaks_as_the_command_line(self) -> None:
        self.assert_speaks_as_the_command_line(200, "qemu-aarch64", self.build("examples/speak.c", "libmelwave_c.a"))

    def test_the_hot_loops_multiply_and_add_vectors(self) -> None:
        listing = run("aarch64-linux-gnu-objdump", "-dC", "--no-show-raw-insn", self.libraries / "libmelwave_c.so")
        functions = listing.stdout.decode().split("\n\n")
        # Every kernel is compiled into an instance of `Simd::enter`.
        kernels = [function for function in functions if re.match(r".*Simd>::enter", function)]
        loops = [loop for kernel in kernels for loop in innermost_loops(kernel)]
        vector = [len(re.findall(r"\tfml[as]\tv\d+\.4s", loop)) for loop in loops]
        scalar = [len(re.findall(r"\tfn?m(?:add|sub)\ts\d+", loop)) for loop in loops]
        print(f"{len(kernels)} kernels have {sum(vector)} vector and {sum(scalar)} scalar multiply-adds in their loops")
        self.assertGreater(sum(vector), 100 * max(1, sum(scalar)))
        # The matmul's tile of 6 × 16 sums, with nothing else to compute and none of them on the stack.
        tiles = [loop for loop, count in zip(loops, vector) if count == 24 and "\tprfm\t" in loop]
        self.assertTrue(any(not re.search(r"\[sp|\tf(?!mla)", tile) for tile in tiles), tiles)
        # That of integers: 2 × 16 sums over 16 inputs, in three products of bytes each.
        loops = [loop for function in functions if "\tsdot\t" in function for loop in innermost_loops(function)]
        self.assertTrue(any(loop.count("\tsdot\t") == 96 and "[sp" not in loop for loop in loops), loops)


if __name__ == "__main__":
    unittest.main()
