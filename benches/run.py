#!/usr/bin/env python3
"""Runs the benchmark inside a virtual environment, which it makes on first use. Try --help."""

import os
import subprocess
import sys
import venv
from pathlib import Path

from harness import BENCHES, CACHE


def prepared_python() -> Path:
    folder = CACHE / "venv"
    python = folder / "bin/python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    requirements, installed = BENCHES / "requirements.txt", folder / "requirements.txt"
    if not installed.exists() or installed.read_text() != requirements.read_text():
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--requirement", requirements], check=True)
        installed.write_text(requirements.read_text())
    return python


if __name__ == "__main__":
    python = str(prepared_python())
    os.execve(python, [python, "-m", "harness.main", *sys.argv[1:]], os.environ | {"PYTHONPATH": str(BENCHES)})
