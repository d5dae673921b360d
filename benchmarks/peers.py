"""The peers' virtual environments. They are kept apart because their pins and their copies of MKL clash."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENTS = {"sb3": "sb3", "sbx": "sb3", "d3rlpy": "d3rlpy", "rltools": "rltools", "rejax": "rejax"}
ENVIRONMENTS |= {"rslrl": "rslrl", "rslrl-compiled": "rslrl"}


def install(peer: str) -> Path:
    """The peer's interpreter, with the pinned packages installed."""
    name = ENVIRONMENTS[peer]
    folder, pins = ROOT / f".venv-{name}", Path(__file__).with_name(f"requirements-{name}.txt")
    python, installed = folder / "bin" / "python", folder / pins.name
    if not installed.exists() or installed.read_bytes() != pins.read_bytes():
        print(f"Installing {pins.name} into {folder.name}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        # PyTorch first and alone, so that the resolver cannot pick another build of it.
        torch = [[pin] for pin in pins.read_text().splitlines() if pin.startswith("torch==")]
        for what in (*torch, ["-r", pins]):
            subprocess.run([python, "-m", "pip", "install", "--quiet", *what], check=True, stdout=sys.stderr)
        installed.write_bytes(pins.read_bytes())
    return python
