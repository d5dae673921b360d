"""Runs the C++ compiler, and loads what it builds."""

import ctypes
import functools
import hashlib
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from border_hydra.engine.backends.native.steps import Unsupported

FLAGS = [
    *("-std=c++17", "-O2", "-march=native", "-fopenmp-simd", "-ffp-contract=fast"),
    *("-fno-math-errno", "-fno-trapping-math"),  # neither changes a result, and both prevent vector code
    *("-fno-exceptions", "-fPIC", "-w"),
]


def command() -> list[str]:
    words = [*shlex.split(os.environ.get("CXX") or "g++"), *FLAGS]
    if "__AVX512F__" in _macros(tuple(words)):
        words.append("-mprefer-vector-width=512")
    return words


def identity() -> str:
    """Describe the compiler's command, its version and the processor's instruction sets, from its macros."""
    return shlex.join(command()) + _macros(tuple(command()))


def label() -> str:
    """Return a short hash that is the same on machines whose programs round alike."""
    return hashlib.sha256(_macros(tuple(command())).encode()).hexdigest()[:12]


@functools.cache
def _macros(words: tuple[str, ...]) -> str:
    return "\n".join(sorted(_run([*words, "-dM", "-E"], "").splitlines()))


def build(source: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "program.so")
        _run([*command(), "-shared", "-o", str(library)], source)
        return library.read_bytes()


def load(library: bytes) -> ctypes.CDLL:
    """Load a library from a private copy, so that nothing done to the cache can reach a running program."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, "program.so")
        path.write_bytes(library)
        return ctypes.PyDLL(str(path))  # unlike CDLL, it keeps the GIL, which makes calls quicker


def _run(words: list[str], source: str) -> str:
    """Run the compiler on this source, out of the reach of Ctrl-C, and return its output.

    It tries twice, because a cluster scheduler's signal reaches every process.
    """
    run = functools.partial(
        subprocess.run, input=source, capture_output=True, text=True, start_new_session=True
    )
    try:
        if (done := run([*words, "-xc++", "-"])).returncode:
            done = run(done.args)
    except OSError as error:
        raise Unsupported(
            f"{words[0]} cannot be run ({error.strerror}); install g++, or name a C++ compiler in CXX"
        ) from error
    if done.returncode:
        lines = done.stderr.splitlines() or [f"status {done.returncode}"]
        raise Unsupported(f"{words[0]} failed: {next((x for x in lines if 'error' in x), lines[0])}")
    return done.stdout
