"""The Python and shell examples of docs/embedding.md run as they stand. Its Rust is a doctest of the crate."""

import re
import subprocess
import sys
import tempfile
import unittest
from importlib.util import find_spec
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[3]


@unittest.skipIf(sys.platform == "win32", "runs bash")
class Manual(unittest.TestCase):
    def test_the_examples_run(self) -> None:
        page = (CHECKOUT / "docs/embedding.md").read_text(encoding="utf-8")
        for language, runner in ("python", [sys.executable, "-c"]), ("bash", ["bash", "-eo", "pipefail", "-c"]):
            examples = re.findall(f"```{language}\n(.*?)```", page, re.DOTALL)
            example = "".join(own for own in examples if find_spec("torch") or "import torch" not in own)
            self.assertIn("melwave", example)
            with self.subTest(language), tempfile.TemporaryDirectory() as folder:
                Path(folder, "data").symlink_to(CHECKOUT / "data")
                subprocess.run([*runner, example], cwd=folder, check=True)
