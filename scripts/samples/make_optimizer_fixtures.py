#!/usr/bin/env python3
"""Rewrites tests/api/training/optim_expected.hpp with what PyTorch's optimizers, schedules and clipping give in f64."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import optim
from torch.optim import lr_scheduler

STEPS = 10
METRICS = [5, 4, 4.1, 3.9, math.nan, 4.2, 4.3, 2, 2.5, 2.5, 2.5, 2.5, 2.5, 2.5, 1]


def parameters() -> list[Any]:
    values = ([[1, -2], [0.5, 3]], [-0.7, 0.2], 1.5)
    return [torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in values]


def grouped(tensors: list[Any]) -> list[dict[str, Any]]:
    return [{"params": tensors[:1]}, {"params": tensors[1:], "lr": 0.03, "weight_decay": 0}]


def descend(
    make: Callable[..., Any],
    *,
    groups: bool = False,
    schedule: Callable[[Any], Any] | None = None,
    clip: Callable[[list[Any]], Any] | None = None,
) -> list[float]:
    """The parameters after ten steps on the sum of x sin(x)."""
    tensors = parameters()
    optimizer = make(grouped(tensors) if groups else tensors, lr=0.1)
    scheduler = schedule(optimizer) if schedule else None
    for _ in range(STEPS):
        optimizer.zero_grad()
        torch.stack([(x * x.sin()).sum() for x in tensors]).sum().backward()
        if clip:
            clip(tensors)
        optimizer.step()
        if scheduler:
            scheduler.step()
    return [value for x in tensors for value in x.flatten().tolist()]


def warm_cosine(optimizer: Any) -> Any:
    warm_up = lr_scheduler.LinearLR(optimizer, start_factor=1 / 4, total_iters=3)
    return lr_scheduler.SequentialLR(optimizer, [warm_up, lr_scheduler.CosineAnnealingLR(optimizer, 7, 0.01)], [3])


def in_turn(optimizer: Any) -> Any:
    stages = [
        lr_scheduler.LinearLR(optimizer, start_factor=0.2, total_iters=4),
        lr_scheduler.StepLR(optimizer, 2, 0.5),
        lr_scheduler.OneCycleLR(optimizer, 0.2, total_steps=STEPS),
    ]
    return lr_scheduler.SequentialLR(optimizer, stages, [2, 7])


def muon_moves(**options: Any) -> list[float]:
    """How far three steps on the sum of x sin(x) move a tall and a wide matrix."""
    starts = [torch.arange(6.0, dtype=torch.float64).square().cos().reshape(shape) for shape in ((3, 2), (2, 3))]
    tensors = [start.clone().requires_grad_() for start in starts]
    optimizer = optim.Muon(tensors, lr=0.05, **options)
    for _ in range(3):
        optimizer.zero_grad()
        torch.stack([(x * x.sin()).sum() for x in tensors]).sum().backward()
        optimizer.step()
    return [value for x, start in zip(tensors, starts, strict=True) for value in (x - start).flatten().tolist()]


def lbfgs_path(**options: Any) -> list[float]:
    """The point and the number of evaluations so far, after each of four steps in Rosenbrock's valley."""
    x, y = (torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in ([-1.2, 0.5], 1.0))
    optimizer = optim.LBFGS([x, y], **options)
    calls = 0

    def closure() -> Any:
        nonlocal calls
        calls += 1
        optimizer.zero_grad()
        loss = (100 * (y - x * x) ** 2 + (1 - x) ** 2).sum()
        loss.backward()
        return loss

    path: list[float] = []
    for _ in range(4):
        optimizer.step(closure)
        path += [*x.tolist(), y.item(), calls]
    return path


def plateau_rates(sign: int, **options: Any) -> list[float]:
    optimizer = optim.SGD(parameters(), lr=1)
    scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, **options)
    rates = []
    for metric in METRICS:
        scheduler.step(sign * metric)
        rates.append(optimizer.param_groups[0]["lr"])
    return rates


def chained_rates() -> list[float]:
    optimizer = optim.SGD(parameters(), lr=1)
    schedulers = [
        lr_scheduler.LinearLR(optimizer, start_factor=0.1, total_iters=3),
        lr_scheduler.CosineAnnealingLR(optimizer, 6, 0.01),
        lr_scheduler.StepLR(optimizer, 4, 0.5),
    ]
    rates = []
    for step in range(STEPS):
        if step == 4:
            optimizer.param_groups[0]["lr"] = 0.7
        for scheduler in schedulers:
            scheduler.step()
        rates.append(optimizer.param_groups[0]["lr"])
    return rates


def cases() -> dict[str, list[float]]:
    heavy_ball = partial(optim.SGD, momentum=0.9, weight_decay=0.1)
    optimizers = {
        "sgd": optim.SGD,
        "sgd_momentum": heavy_ball,
        "sgd_nesterov": partial(heavy_ball, nesterov=True),
        "sgd_dampened_climb": partial(heavy_ball, dampening=0.3, maximize=True),
        "adam": optim.Adam,
        "adam_all": partial(optim.Adam, betas=(0.8, 0.5), eps=0.01, weight_decay=0.1, amsgrad=True, maximize=True),
        "adam_no_memory": partial(optim.Adam, betas=(0.0, 0.0), eps=0.01),
        "adamw": optim.AdamW,
        "adamw_all": partial(optim.AdamW, betas=(0.8, 0.5), eps=0.01, weight_decay=0.1, amsgrad=True, maximize=True),
        "adagrad": optim.Adagrad,
        "adagrad_all": partial(
            optim.Adagrad, lr_decay=0.2, weight_decay=0.1, initial_accumulator_value=0.5, eps=0.01, maximize=True
        ),
        "rmsprop": optim.RMSprop,
        "rmsprop_momentum": partial(optim.RMSprop, momentum=0.5),
        "rmsprop_all": partial(
            optim.RMSprop, alpha=0.9, eps=0.01, weight_decay=0.1, momentum=0.5, centered=True, maximize=True
        ),
    }
    schedules: dict[str, Callable[[Any], Any]] = {
        "step": partial(lr_scheduler.StepLR, step_size=3, gamma=0.5),
        "milestones": partial(lr_scheduler.MultiStepLR, milestones=[7, 2, 7], gamma=0.5),
        "exponential": partial(lr_scheduler.ExponentialLR, gamma=0.8),
        "restarts": partial(lr_scheduler.CosineAnnealingWarmRestarts, T_0=3),
        "longer_restarts": partial(lr_scheduler.CosineAnnealingWarmRestarts, T_0=2, T_mult=2, eta_min=0.01),
        "linear": partial(lr_scheduler.LinearLR, start_factor=0.1, end_factor=0.9, total_iters=4),
        "lambda": partial(lr_scheduler.LambdaLR, lr_lambda=lambda steps: 1 / (1 + steps)),
        "cosine": partial(lr_scheduler.CosineAnnealingLR, T_max=7, eta_min=0.01),
        "warm_cosine": warm_cosine,
        "in_turn": in_turn,
        "one_cycle": partial(lr_scheduler.OneCycleLR, max_lr=0.2, total_steps=STEPS),
        "one_cycle_three_lines": partial(
            lr_scheduler.OneCycleLR,
            max_lr=[0.2, 0.1],
            total_steps=STEPS,
            pct_start=0.35,
            anneal_strategy="linear",
            three_phase=True,
        ),
    }
    results = {name: descend(make) for name, make in optimizers.items()}
    results |= {name: descend(heavy_ball, groups=True, schedule=make) for name, make in schedules.items()}
    results["adamw_one_cycle"] = descend(optim.AdamW, groups=True, schedule=schedules["one_cycle"])
    for power in (1, 2, 3, math.inf):
        clip = partial(torch.nn.utils.clip_grad_norm_, max_norm=2.5, norm_type=power)
        results[f"clip_norm_{power}"] = descend(optim.SGD, clip=clip)
    results["clip_value"] = descend(optim.SGD, clip=partial(torch.nn.utils.clip_grad_value_, clip_value=0.8))
    results["chained_rates"] = chained_rates()
    results["plateau_min"] = plateau_rates(1, factor=0.5, patience=1, threshold=0.05, cooldown=1, min_lr=0.1)
    results["plateau_max"] = plateau_rates(-1, mode="max", patience=2, threshold=0.05, threshold_mode="abs")
    results["muon"] = muon_moves()
    results["muon_all"] = muon_moves(
        weight_decay=0.3,
        momentum=0.5,
        nesterov=False,
        ns_coefficients=(2, -1.5, 0.5),
        ns_steps=2,
        adjust_lr_fn="match_rms_adamw",
    )
    results["lbfgs"] = lbfgs_path(lr=0.5, max_iter=4, history_size=2)
    results["lbfgs_wolfe"] = lbfgs_path(line_search_fn="strong_wolfe")
    results["lbfgs_wolfe_short"] = lbfgs_path(lr=0.01, max_iter=3, max_eval=6, line_search_fn="strong_wolfe")
    results["lbfgs_wolfe_long"] = lbfgs_path(lr=30, max_iter=3, max_eval=9, line_search_fn="strong_wolfe")
    return results


def main() -> None:
    lines = [
        "// PyTorch's results, written by scripts/samples/make_optimizer_fixtures.py.",
        "#pragma once\n\n#include <map>\n#include <string>\n#include <vector>\n",
        "// clang-format off",
        "inline const std::map<std::string, std::vector<double>> pytorch_results = {",
        *(f'    {{"{name}", {{{", ".join(f"{x:.13g}" for x in values)}}}}},' for name, values in cases().items()),
        "};",
        "// clang-format on\n",
    ]
    (Path(__file__).resolve().parents[2] / "tests/api/training/optim_expected.hpp").write_text("\n".join(lines))


if __name__ == "__main__":
    main()
