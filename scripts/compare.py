#!/usr/bin/env python3
"""Times the training steps of `tenon bench` in PyTorch and in Tenon, turn and turn about, and prints their ratios.

    scripts/compare.py --device cuda --chart docs/charts/speed-gpu.svg
    scripts/compare.py --ops --seconds 0.3     # every op of the table instead, or those that are named

It needs PyTorch, and Matplotlib for a chart. Both sides get the threads that the process may use.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

WORKLOADS = ["mlp", "cnn", "resnet18", "resnet50", "lstm", "gpt"]
WORKLOADS += ["vit", "bert", "llama", "decode", "unet", "mobilenet", "gnn"]
# On the CPU, torch.compile is slower than eager PyTorch.
PEER_MODES = {"cpu": ["eager"], "cuda": ["eager", "graph", "compile"]}
TENON_MODES = ["eager", "compile"]


class Figures:
    """What one side has printed, by workload and mode."""

    def __init__(self) -> None:
        self.values: dict[tuple[str, str, str], list[float]] = defaultdict(list)

    def take_turn(self, command: list[str], settings: dict[str, str]) -> None:
        for text in subprocess.check_output(command, env=os.environ | settings, text=True).splitlines():
            print(text, file=sys.stderr, flush=True)
            line = json.loads(text)
            for key in line.keys() & {"ms", "peak_mib"}:
                self.values[line["workload"], line["mode"], key].append(line[key])

    def median(self, workload: str, mode: str, key: str = "ms") -> float:
        return statistics.median(self.values[workload, mode, key])


class Comparison(NamedTuple):
    workloads: list[str]
    peer_modes: list[str]
    peer: Figures
    tenon: Figures

    def eager_speed_up(self, workload: str) -> float:
        return self.peer.median(workload, "eager") / self.tenon.median(workload, "eager")

    def compiled_speed_up(self, workload: str) -> float:
        best = min(self.peer.median(workload, mode) for mode in self.peer_modes)
        return best / self.tenon.median(workload, "compile")


def compare(arguments: argparse.Namespace) -> Comparison:
    result = Comparison(arguments.workloads, PEER_MODES[arguments.device], Figures(), Figures())
    threads = str(arguments.threads)
    settings = {"TENON_BACKEND": arguments.device, "TENON_NUM_THREADS": threads, "OMP_NUM_THREADS": threads}
    shared = ["--seconds", str(arguments.seconds)] + (["--batch", str(arguments.batch)] if arguments.batch else [])
    shared += ["--size", str(arguments.size)] if arguments.size else []
    peer = [sys.executable, str(arguments.peer), "--device", arguments.device, "--modes", ",".join(result.peer_modes)]
    tenon = [str(arguments.tenon), "bench", "--modes", ",".join(TENON_MODES)]
    # Each workload gets processes of its own. After another one, torch.compile may make slower code for any size, and
    # PyTorch's peak memory counts what that one's graphs left behind.
    for workload in result.workloads:
        for _ in range(arguments.turns):
            result.peer.take_turn([*peer, *shared, workload], settings)
            result.tenon.take_turn([*tenon, *shared, workload], settings)
    return result


def compare_ops(arguments: argparse.Namespace) -> None:
    """Prints PyTorch's time over Tenon's for each op, the slowest on its large input first."""
    import torch
    import torch_ops

    torch.set_num_threads(arguments.threads)
    spellings = torch_ops.Spellings()
    settings = os.environ | {"TENON_BACKEND": arguments.device, "TENON_NUM_THREADS": str(arguments.threads)}
    every_op = subprocess.check_output([arguments.tenon, "check", "--list"], text=True).split()
    columns = [(size, key) for size in ("large", "small", "awkward") for key in ("forward_ms", "both_ways_ms")]
    ratios: dict[str, dict[tuple[str, str], float]] = {}
    for op in arguments.ops or [op for op in every_op if not op.startswith("internal.")]:
        ratios[op] = {}
        time.sleep(0.25)  # PyTorch's threads spin for 200 ms after their last job, on the cores that Tenon needs
        with tempfile.TemporaryDirectory() as folder:
            command = [arguments.tenon, "bench", "--seconds", str(arguments.seconds), "--save-inputs", folder]
            output = subprocess.check_output([*command, "--ops", op], env=settings, text=True)
            for line in map(json.loads, output.splitlines()):
                theirs = torch_ops.time_line(line, Path(folder), spellings, arguments.seconds / 6, arguments.device)
                ratios[op] |= {(line["input"], key): ms / line[key] for key, ms in theirs.items()}
                print(json.dumps(line | {"pytorch": theirs}), file=sys.stderr, flush=True)

    order = sorted(ratios, key=lambda op: min(ratios[op].get(column, math.inf) for column in columns[:2]))
    rows = [[f"`{op}`", *(f"{ratios[op][each]:.2f}" if each in ratios[op] else "" for each in columns)] for op in order]
    found = [[known[each] for known in ratios.values() if each in known] for each in columns]
    rows.append(["geometric mean", *(f"{statistics.geometric_mean(each):.2f}" if each else "" for each in found)])
    print_table(["speed-up", *(f"{size}, {key.removesuffix('_ms').replace('_', ' ')}" for size, key in columns)], rows)


def print_table(head: list[str], rows: list[list[str]]) -> None:
    for cells in [head, ["---"] * len(head), *rows]:
        print("|", " | ".join(cells), "|")
    print()


def print_times(result: Comparison) -> None:
    columns = [(f"PyTorch {mode}", result.peer, mode) for mode in result.peer_modes]
    columns += [(f"Tenon {mode}", result.tenon, mode) for mode in TENON_MODES]
    rows = []
    for workload in result.workloads:
        times = [f"{side.median(workload, mode):.4g}" for _, side, mode in columns]
        ratios = [f"{result.eager_speed_up(workload):.2f}×", f"{result.compiled_speed_up(workload):.2f}×"]
        rows.append([f"`{workload}`", *times, *ratios])
    print_table(["ms", *(name for name, _, _ in columns), "eager speed-up", "compiled speed-up"], rows)


def print_memory(result: Comparison) -> None:
    sides = [("PyTorch", result.peer, "eager"), *(("Tenon", result.tenon, mode) for mode in TENON_MODES)]
    rows = [
        [f"{name} {mode}", *(f"{side.median(workload, mode, 'peak_mib'):,.1f}" for workload in result.workloads)]
        for name, side, mode in sides
    ]
    print_table(["peak memory, MiB", *(f"`{workload}`" for workload in result.workloads)], rows)


def draw_chart(result: Comparison, title: str, path: Path) -> None:
    from matplotlib import figure, rc_context

    chart = figure.Figure(figsize=(4.4, 1.2 + 0.25 * len(result.workloads)), layout="constrained")
    axes = chart.subplots()
    ratios = [result.compiled_speed_up(workload) for workload in result.workloads]
    bars = axes.barh(result.workloads, ratios, color=["#2b7a78" if ratio >= 1 else "#c8553d" for ratio in ratios])
    axes.bar_label(bars, fmt="%.2f×", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.set(title=title, xlabel="compiled step: times as fast as PyTorch's best")
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tenon"}):
        chart.savefig(path, metadata={"Creator": None, "Date": None})


def main() -> None:
    scripts = Path(__file__).parent
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, help="by default all")
    parser.add_argument("--ops", nargs="*", help="time these single ops instead, or all")
    parser.add_argument("--device", choices=list(PEER_MODES), default="cpu")
    parser.add_argument("--batch", type=int, help="in place of each workload's own batch size")
    parser.add_argument("--size", type=int, help="in place of its length, image side or number of nodes")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--turns", type=int, default=5, help="how often each side is timed")
    parser.add_argument("--seconds", type=float, default=2.0, help="the length of one turn in one mode")
    parser.add_argument("--tenon", type=Path, default=scripts.parent / "build/bin/tenon")
    parser.add_argument("--peer", type=Path, default=scripts / "torch_bench.py", help="or a script like it")
    parser.add_argument("--chart", type=Path, help="an SVG file for a chart of the compiled speed-ups")
    parser.add_argument("--title", default="", help="the chart's, such as the processor")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}. There are {', '.join(WORKLOADS)}")
    if arguments.turns < 1:
        parser.error("--turns must be at least 1")

    if arguments.ops is not None:
        compare_ops(arguments)
        return
    result = compare(arguments)
    print_times(result)
    if arguments.device == "cuda":
        print_memory(result)
    if arguments.chart:
        draw_chart(result, arguments.title, arguments.chart)


if __name__ == "__main__":
    main()
