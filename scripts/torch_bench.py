#!/usr/bin/env python3
"""`tenon bench` in PyTorch: times training steps, and prints a JSON line for each.

PyTorch gets its fastest set-up: channels-last images, fused optimizers, TF32, cuDNN's autotuner, and a malloc that
keeps freed memory. The mode `graph` replays the eager step as a CUDA graph. `compile` puts the forward pass through
torch.compile, and on a GPU replays the step as a graph too.
"""

import argparse
import ctypes
import json
import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor
from torch_workloads import WORKLOADS

WARM_UP_STEPS = 3
ROUNDS = 7


def set_up_for_speed(device: str) -> None:
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high" if device == "cuda" else "highest")
    for option, value in {-4: 0, -1: 2**31 - 1}.items():  # glibc's M_MMAP_MAX and M_TRIM_THRESHOLD
        ctypes.CDLL(None).mallopt(option, value)


def seconds_per_step(step: Callable[[], object], device: str, count: int) -> float:
    began = time.perf_counter()
    for _ in range(count):
        step()
    if device == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - began) / count


def median_milliseconds(step: Callable[[], object], device: str, seconds: float) -> float:
    """Of a step that is warm, in the rounds of `tenon bench`."""
    count = max(1, round(seconds / ROUNDS / seconds_per_step(step, device, WARM_UP_STEPS)))
    return 1e3 * statistics.median(seconds_per_step(step, device, count) for _ in range(ROUNDS))


def as_cuda_graph(step: Callable[[], object]) -> Callable[[], object]:
    # Lazy set-up has to be over before a capture, and must not have used the default stream.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        seconds_per_step(step, "cuda", WARM_UP_STEPS)
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        step()
    return lambda: captured.replay()


def make_step(workload: str, mode: str, arguments: argparse.Namespace) -> Callable[[], object]:
    recipe, device = WORKLOADS[workload], arguments.device
    on_gpu = device == "cuda"
    batch, size = recipe.on_gpu if on_gpu else recipe.on_cpu
    task = recipe.make(arguments.batch or batch, arguments.size or size, on_gpu)
    model, inputs, targets = task.model.to(device), task.inputs.to(device), task.targets.to(device)
    in_bf16 = on_gpu and recipe.is_in_bf16_on_gpu
    if arguments.bf16 and task.optimizer is None:
        for layer in model.children():
            layer.bfloat16()
    elif arguments.bf16:
        in_bf16 = True
    if inputs.dim() == 4:
        model, inputs = model.to(memory_format=torch.channels_last), inputs.to(memory_format=torch.channels_last)
    if targets.dim() == 4:
        targets = targets.to(memory_format=torch.channels_last)

    def score(inputs: Tensor, targets: Tensor) -> Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=in_bf16, cache_enabled=False):
            return task.score(model(inputs), targets)

    # Left to itself, it takes a second workload for a change of sizes, and makes slower code that serves any.
    forward = torch.compile(score, dynamic=False) if mode == "compile" else score
    if task.optimizer is None:

        def predict() -> object:
            with torch.no_grad():
                return forward(inputs, targets)

        return predict

    optimizer = task.optimizer(model.parameters())
    for group in optimizer.param_groups:
        group["capturable"] = on_gpu

    def step() -> None:
        optimizer.zero_grad()
        forward(inputs, targets).backward()
        optimizer.step()

    return step


def measure(workload: str, mode: str, arguments: argparse.Namespace) -> dict[str, object]:
    on_gpu = arguments.device == "cuda"
    step = make_step(workload, mode, arguments)
    began = time.perf_counter()
    run = as_cuda_graph(step) if on_gpu and mode != "eager" else step
    seconds_per_step(run, arguments.device, WARM_UP_STEPS)
    line: dict[str, object] = {"workload": workload, "mode": mode, "warm_up_s": round(time.perf_counter() - began, 1)}
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    line["ms"] = round(median_milliseconds(run, arguments.device, arguments.seconds), 4)
    if on_gpu and mode == "eager":  # a graph's memory is in a pool that this does not count
        line["peak_mib"] = round(torch.cuda.max_memory_allocated() / 2**20, 3)
    return line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="+", choices=list(WORKLOADS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--modes", default="eager", help="any of eager, graph and compile, with commas between")
    parser.add_argument("--seconds", type=float, default=2.0, help="the time spent measuring each line")
    parser.add_argument("--batch", type=int, help="in place of each workload's own batch size")
    parser.add_argument("--size", type=int, help="in place of its length, image side or number of nodes")
    parser.add_argument("--bf16", action="store_true", help="train under autocast, and decode with bf16 weights")
    arguments = parser.parse_args()
    modes = arguments.modes.split(",")
    if not set(modes) <= {"eager", "compile"} | ({"graph"} if arguments.device == "cuda" else set()):
        parser.error(f"--modes {arguments.modes}: the modes are eager, compile and, on cuda, graph")

    set_up_for_speed(arguments.device)
    # Mode by mode, since what a graph leaves behind would count in the next workload's eager peak.
    for mode in modes:
        for workload in arguments.workloads:
            print(json.dumps(measure(workload, mode, arguments)), flush=True)


if __name__ == "__main__":
    main()
