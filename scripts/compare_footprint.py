#!/usr/bin/env python3
"""Compares an installed Tenon with LibTorch: time to build a program, time to a first result, and size on disk.

    scripts/compare_footprint.py PREFIX

PREFIX is from `cmake --install build --prefix PREFIX --strip`. It needs PyTorch, pkg-config and a C++ compiler.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from compare import print_table
from libtorch import compiler_command, libtorch_flags

ROOT = Path(__file__).parents[1]
SAMPLES = {"Tenon": ROOT / "tests/tools/sample.cpp", "LibTorch": ROOT / "benchmarks/libtorch_sample.cpp"}


def tenon_flags(prefix: Path) -> list[str]:
    package = next(prefix.resolve().rglob("tenon.pc"))
    return subprocess.check_output(["pkg-config", "--cflags", "--libs", str(package)], text=True).split()


def seconds_to_run(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True)
    return time.perf_counter() - start


def seconds_to_result(program: Path, what: str, scratch: Path) -> float:
    """Until it prints, with an empty cache folder."""
    environment = {**os.environ, "TENON_BACKEND": "cpu", "TENON_CACHE_DIR": tempfile.mkdtemp(dir=scratch)}
    start = time.perf_counter()
    with subprocess.Popen([program, what], stdout=subprocess.PIPE, text=True, env=environment) as process:
        assert process.stdout is not None
        result = process.stdout.readline()
        seconds = time.perf_counter() - start
    if result.strip() != str(64**3):
        raise SystemExit(f"{program} printed {result!r}")
    return seconds


def mebibytes_loaded(program: Path) -> float:
    """The sizes of all libraries that a run opens, plugins and the system's included."""
    environment = {**os.environ, "TENON_BACKEND": "cpu", "LD_DEBUG": "libs"}
    log = subprocess.run([program, "product"], capture_output=True, text=True, env=environment, check=True).stderr
    paths = {Path(line.split("calling init: ")[1]).resolve() for line in log.splitlines() if "calling init: " in line}
    return sum(path.stat().st_size for path in paths) / 2**20


def row(what: str, measures: list[Callable[[], float]], turns: int) -> list[str]:
    """The medians of Tenon's measure and LibTorch's, taken in turn, and their ratio."""
    samples = [[measure() for measure in measures] for _ in range(turns)]
    ours, theirs = (statistics.median(side) for side in zip(*samples))
    return [what, f"{ours:.3g}", f"{theirs:.3g}", f"{theirs / ours:.1f}×"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prefix", type=Path)
    prefix = parser.parse_args().prefix
    flags = {"Tenon": tenon_flags(prefix), "LibTorch": libtorch_flags()}
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        builds = [compiler_command(SAMPLES[side], scratch / "sample") + flags[side] for side in flags]
        for side, its_flags in flags.items():
            source = ROOT / "benchmarks/first_result.cpp"
            subprocess.run(compiler_command(source, scratch / side) + its_flags, check=True)
        rows = [
            row("building the sample, s", [partial(seconds_to_run, build) for build in builds], 3),
            *(
                row(
                    f"first {what}, s",
                    [partial(seconds_to_result, scratch / side, what, scratch) for side in flags],
                    21,
                )
                for what in ("sum", "product")
            ),
            row("libraries loaded, MiB", [partial(mebibytes_loaded, scratch / side) for side in flags], 1),
        ]
    print_table(["", "Tenon", "LibTorch", "ratio"], rows)
    print(f"libtenon.so: {next(prefix.rglob('libtenon.so')).stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
