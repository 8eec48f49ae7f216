#!/usr/bin/env python3
"""Times `tenon bench FOLDER` and llama.cpp's `llama-bench` in turns, and prints each one's best in tokens a second.

The peer's files are PREFIX-q8_0.gguf, PREFIX-q4_0.gguf, PREFIX-f16.gguf and PREFIX-bf16.gguf. It gets the better of its
settings for flash attention, and of its 16-bit formats.
"""

import argparse
import json
import os
import subprocess
from pathlib import Path
from typing import Any

TENON = Path(__file__).resolve().parents[2] / "build/bin/tenon"
FORMATS = {
    "int8": (["--quantize", "int8"], ["q8_0"]),
    "int4": (["--quantize", "int4"], ["q4_0"]),
    "bf16": (["--dtype", "bf16"], ["f16", "bf16"]),
}
PEER_WORKLOADS = {"prompt": ["-p", "512", "-n", "0"], "decode": ["-p", "0", "-n", "128", "-d", "512"]}


def json_lines(command: list[str]) -> list[Any]:
    output = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)
    return [json.loads(line) for line in output.splitlines()]


def peer_rates(program: str, file: str, workload: str) -> list[float]:
    common = ["-t", str(len(os.sched_getaffinity(0))), "-r", "2", "-o", "jsonl", *PEER_WORKLOADS[workload]]
    lines = [line for flash in "01" for line in json_lines([program, "-m", file, "-fa", flash, *common])]
    return [rate for line in lines for rate in line["samples_ts"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("llama_bench")
    parser.add_argument("prefix")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.formats:
        options, peer_formats = FORMATS[name]
        ours, theirs = dict.fromkeys(PEER_WORKLOADS, 0.0), dict.fromkeys(PEER_WORKLOADS, 0.0)
        for _ in range(arguments.rounds):
            for line in json_lines([str(TENON), "bench", arguments.folder, *options]):
                workload = line["workload"]
                ours[workload] = max(ours[workload], 1000 / line["min_ms"])
                for each in peer_formats:
                    rates = peer_rates(arguments.llama_bench, f"{arguments.prefix}-{each}.gguf", workload)
                    theirs[workload] = max(theirs[workload], *rates)
        for workload, rate in ours.items():
            print(f"{name} {workload}: {rate:.0f} against {theirs[workload]:.0f}, {rate / theirs[workload]:.2f} times")


if __name__ == "__main__":
    main()
