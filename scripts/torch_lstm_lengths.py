#!/usr/bin/env python3
"""Times in PyTorch the epoch of benchmarks/lstm_lengths.cpp, on a GPU if there is one."""

import time

import torch
from torch import nn
from torch_workloads import ADAMW, WORKLOADS


def main() -> None:
    on_gpu = torch.cuda.is_available()
    device = "cuda" if on_gpu else "cpu"
    torch.set_float32_matmul_precision("high" if on_gpu else "highest")
    recipe = WORKLOADS["lstm"]
    task = recipe.make(*(recipe.on_gpu if on_gpu else recipe.on_cpu), on_gpu)
    model = task.model.to(device)
    optimizer = ADAMW(model.parameters())
    text = torch.randint(256, (129, task.inputs.size(1)), device=device)
    torch.get_device_module(device).synchronize()

    began = time.perf_counter()
    for step in range(100):
        length = 29 + step * 37 % 100
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=on_gpu):
            loss = nn.functional.cross_entropy(model(text[:length]).flatten(0, 1), text[1 : length + 1].flatten())
        loss.backward()
        optimizer.step()
    torch.get_device_module(device).synchronize()
    print(f"{time.perf_counter() - began:.2f} s")


if __name__ == "__main__":
    main()
