#!/usr/bin/env python3
"""Times inference on the CPU in Tenon and in its peers, turn and turn about, and prints their ratios.

    scripts/compare_inference.py resnet18 distilgpt2 small_mlp

It needs PyTorch, and a C++ compiler for `small_mlp`, whose peer is LibTorch. `resnet18` also runs in ONNX Runtime, if
the packages onnx and onnxruntime are there. Each turn is a process of its own, so that no idle threads spin beside it.
"""

import argparse
import importlib.util
import io
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from compare import print_table
from libtorch import compiler_command, libtorch_flags
from torch_bench import median_milliseconds, set_up_for_speed
from torch_inference import WORKLOADS, resnet18

ROOT = Path(__file__).parents[1]


def onnx_runtime_pass(batch: int) -> Callable[[], object]:
    import onnxruntime

    images, exported = torch.randn(batch, 3, 224, 224), io.BytesIO()
    torch.onnx.export(resnet18(), (images,), exported, input_names=["images"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(exported.getvalue(), options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, {"images": images.numpy()})


def peer_milliseconds(peer: str, workload: str, batch: int) -> float:
    set_up_for_speed("cpu")
    step = WORKLOADS[workload](batch) if peer == "PyTorch" else onnx_runtime_pass(batch)
    with torch.inference_mode():
        step()
        return median_milliseconds(step, "cpu", 1.5)


def commands_for(workload: str, arguments: argparse.Namespace, scratch: Path) -> dict[str, list[str]]:
    """For Tenon and each peer, a command that prints one time."""
    if workload == "small_mlp":
        command = compiler_command(ROOT / "benchmarks/small_mlp.cpp", scratch / workload)
        subprocess.run(command + libtorch_flags(), check=True)
        return {"Tenon": [str(arguments.programs / workload)], "LibTorch": [str(scratch / workload)]}
    has_onnx = workload == "resnet18" and all(importlib.util.find_spec(name) for name in ("onnx", "onnxruntime"))
    again = [sys.executable, "-W", "ignore", __file__, workload, "--batch", str(arguments.batch), "--peer"]
    peers = {peer: [*again, peer] for peer in ["PyTorch"] + ["ONNX Runtime"] * has_onnx}
    return {"Tenon": [str(arguments.programs / "inference"), workload, str(arguments.batch)], **peers}


def compare(workload: str, commands: dict[str, list[str]], turns: int) -> list[list[str]]:
    settings = os.environ | {"TENON_BACKEND": "cpu", "TENON_NUM_THREADS": str(torch.get_num_threads())}
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(turns):
        for name, command in commands.items():
            times[name].append(float(subprocess.check_output(command, env=settings)))
    medians = {name: statistics.median(each) for name, each in times.items()}
    ours = medians.pop("Tenon")
    unit = "ns" if workload == "small_mlp" else "ms"
    return [
        [f"`{workload}`", peer, f"{theirs:.4g} {unit}", f"{ours:.4g} {unit}", f"{theirs / ours:.2f}×"]
        for peer, theirs in medians.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="+", choices=[*WORKLOADS, "small_mlp"])
    parser.add_argument("--batch", type=int, default=1, help="for all but small_mlp")
    parser.add_argument("--turns", type=int, default=5, help="how often each side is timed")
    parser.add_argument("--programs", type=Path, default=ROOT / "build/bin", help="where Tenon's benchmarks are")
    parser.add_argument("--peer", choices=["PyTorch", "ONNX Runtime"], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer is not None:
        print(peer_milliseconds(arguments.peer, arguments.workloads[0], arguments.batch))
        return

    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads\n")
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for workload in arguments.workloads:
            rows += compare(workload, commands_for(workload, arguments, Path(scratch)), arguments.turns)
    print_table(["workload", "peer", "its time", "Tenon", "speed-up"], rows)


if __name__ == "__main__":
    main()
