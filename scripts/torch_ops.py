"""Times in PyTorch the calls that `tenon bench --ops` has timed, on the same inputs."""

import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from fixtures.writer import DTYPES, Writer, torch_function
from make_fixtures import MODULES
from safetensors.torch import load_file
from torch import Tensor

Function = Callable[..., Any]

LEAST_ROUNDS = 5
ROUND_SECONDS = 5e-4


class Spellings(Writer):
    """The fixtures know how PyTorch spells each op. This notes that, and writes nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.functions: defaultdict[str, list[Function]] = defaultdict(list)
        for module in MODULES:
            module.add_cases(self)

    def __call__(self, op: str, via: Function | None = None, /, **args: Any) -> None:
        if via is not None and via not in self.functions[op]:
            self.functions[op].append(via)

    def raises(self, op: str, *_: Any, **args: Any) -> None:
        pass


def decode(name: str, value: Any, storages: dict[str, Tensor], leaves: list[str]) -> Any:
    if isinstance(value, list):
        return [decode(f"{name}/{at}", item, storages, leaves) for at, item in enumerate(value)]
    if isinstance(value, dict):
        elements = storages[value["storage"]].clone().view(DTYPES[value["data_type"]])
        return elements.as_strided(value["shape"], value["stride"], value["ptr_offset"]).requires_grad_(name in leaves)
    if not isinstance(value, str):
        return value
    if name.startswith("indices/"):
        return ... if value == "..." else slice(*(int(part) if part else None for part in value.split(":")))
    return DTYPES[value] if name == "dtype" else float(value) if value in ("inf", "-inf", "nan") else value


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    return [tensor for item in value for tensor in tensors_in(item)] if isinstance(value, list | tuple) else []


def best_time(step: Callable[[], Any], seconds: float, device: str) -> float:
    """The fastest round, in ms, as `tenon bench --ops` finds it."""

    def timed(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            step()
        if device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / count

    timed(1)
    best, rounds = timed(1), 0
    while rounds < LEAST_ROUNDS or seconds > 0:
        count = math.ceil(ROUND_SECONDS / best)
        each = timed(count)
        best, rounds, seconds = min(best, each), rounds + 1, seconds - each * count
    return 1e3 * best


def time_function(
    function: Function, line: dict[str, Any], file: Path, seconds: float, device: str
) -> dict[str, float]:
    storages = load_file(file, device=device)

    def arguments(leaves: list[str]) -> dict[str, Any]:
        args = {name: decode(name, value, storages, leaves) for name, value in line["args"].items() if name != "seed"}
        return args if storages else args | {"device": device}

    plain = arguments([])
    times = {"forward_ms": best_time(lambda: function(**plain), seconds, device)}
    if "both_ways_ms" not in line:
        return times
    args = arguments(line["differentiated"])
    leaves = [tensor for tensor in tensors_in(list(args.values())) if tensor.requires_grad]

    def outputs() -> list[Tensor]:
        return [output for output in tensors_in(function(**args)) if output.requires_grad]

    with contextlib.suppress(RuntimeError):  # PyTorch has no gradient for some arguments
        grads = [torch.ones_like(output) for output in outputs()]
        times["both_ways_ms"] = best_time(
            lambda: torch.autograd.grad(outputs(), leaves, grads, allow_unused=True), seconds, device
        )
    return times


def time_line(
    line: dict[str, Any], folder: Path, spellings: Spellings, seconds: float, device: str
) -> dict[str, float]:
    """The times of the first spelling that takes these arguments, or none."""
    op = line["op"]
    file = folder / f"{op}-{line['input']}.safetensors"
    for function in (torch_function(op), *spellings.functions[op]):
        with contextlib.suppress(RuntimeError, TypeError, ValueError, AttributeError, IndexError, KeyError):
            return time_function(function, line, file, seconds, device)
    return {}
