#!/usr/bin/env python3
"""Runs ONNX models in Tenon and in its peers, and prints how far the results differ and how long each takes.

    scripts/compare_onnx.py MODEL.onnx INPUTS.safetensors [MODEL.onnx INPUTS.safetensors...]

It needs `onnxruntime` and `safetensors`, and also times OpenVINO, in f32, if that is installed. Each peer gets a process
of its own, since idle threads spin.
"""

import argparse
import importlib.util
import json
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

TENON = Path(__file__).resolve().parent.parent / "build/bin/tenon"
THREADS = len(os.sched_getaffinity(0))
MODES = ["eager", "compile", "trace"]

Arrays = dict[str, Any]


def open_onnxruntime(model: str) -> Callable[[Arrays], Arrays]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def open_openvino(model: str) -> Callable[[Arrays], Arrays]:
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS}
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda inputs: {"": list(request.infer(inputs).values())}


def measure(open_peer: Callable[[str], Callable[[Arrays], Arrays]], model: str, path: str, seconds: float) -> Any:
    """The results, the ms from the file to them, and the median ms of a later call."""
    inputs = load_file(path)
    start = time.perf_counter()
    run = open_peer(model)
    results = run(inputs)
    first = time.perf_counter() - start
    times: list[float] = []
    while sum(times) < seconds:
        start = time.perf_counter()
        run(inputs)
        times.append(time.perf_counter() - start)
    return results, 1e3 * first, 1e3 * statistics.median(times or [0])


def largest_error(actual: Arrays, expected: Arrays) -> float:
    """As a share of each output's largest magnitude."""
    errors = [0.0]
    for name, wanted in expected.items():
        if actual[name].shape != wanted.shape or actual[name].dtype != wanted.dtype:
            return float("inf")
        wide = wanted.astype(np.float64)
        errors.append(np.abs(actual[name] - wide).max(initial=0) / np.abs(wide).max(initial=1e-30))
    return float(np.max(errors))


def compare(model: str, inputs: str, seconds: float) -> str:
    with tempfile.NamedTemporaryFile(suffix=".safetensors") as outputs:
        start = time.perf_counter()
        subprocess.run([TENON, "run", model, inputs, outputs.name], check=True)
        first = 1e3 * (time.perf_counter() - start)
        actual = load_file(outputs.name)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        expected, peers_first, peer = pool.apply(measure, (open_onnxruntime, model, inputs, seconds))
        has_openvino = seconds > 0 and importlib.util.find_spec("openvino") is not None
        other = pool.apply(measure, (open_openvino, model, inputs, seconds))[2] if has_openvino else float("inf")
    row = f"| {Path(model).stem} | {largest_error(actual, expected):.1e} | {first:.0f} | {peers_first:.0f} |"
    if seconds == 0:
        return row
    command: list[str | Path] = [TENON, "bench", model, "--inputs", inputs, "--seconds", str(seconds)]
    ours = {line["mode"]: line["ms"] for line in map(json.loads, subprocess.check_output(command).splitlines())}
    times = [*(f"{ours[mode]:.1f}" if mode in ours else "" for mode in MODES), f"{peer:.1f}", f"{other:.1f}"]
    return f"{row} {' | '.join(times)} | {min(peer, other) / ours.get('trace', ours['compile']):.2f}× |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", help="models, each followed by its inputs")
    parser.add_argument("--seconds", type=float, default=2, help="for each timing; 0 only compares the results")
    arguments = parser.parse_args()
    columns = ["model", "error", "first ms", "ONNX Runtime's first"]
    if arguments.seconds > 0:
        columns += ["eager ms", "compiled", "traced", "ONNX Runtime", "OpenVINO", "speed-up"]
    print("| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")
    for model, inputs in zip(arguments.files[::2], arguments.files[1::2], strict=True):
        print(compare(model, inputs, arguments.seconds), flush=True)


if __name__ == "__main__":
    main()
