#!/usr/bin/env python3
"""Rewrites test_data_json/ with PyTorch's results. Running the tests needs only the files."""

import argparse
import shutil
from pathlib import Path

from fixtures import (
    distributions,
    elementwise,
    formulas,
    images,
    integers,
    layers,
    linalg,
    norms,
    options,
    patterns,
    positions,
    products,
    reductions,
    sequences,
    signals,
    special,
    statistics,
    structure,
    vision,
)
from fixtures.writer import Writer

# They share one stream of random numbers, so a new one goes last.
MODULES = (
    elementwise,
    layers,
    reductions,
    structure,
    norms,
    images,
    sequences,
    formulas,
    patterns,
    statistics,
    products,
    integers,
    positions,
    linalg,
    signals,
    special,
    vision,
    distributions,
    options,
)

# An op's cases lie in a folder of its name, under the name of the first module with one unless it is listed here.
FAMILIES = {
    "activations": f"{elementwise.ACTIVATIONS} {formulas.ACTIVATIONS}",
    "losses": f"{formulas.LOSSES} ctc_loss",
    "functions": f"{elementwise.ANYWHERE} sqrt rsqrt log log1p tan asin acos",
    "logic": f"{elementwise.COMPARISONS} allclose equal isclose isfinite isinf isnan where "
    "logical_and logical_not logical_or logical_xor",
    "integers": "bitwise_and bitwise_not bitwise_or bitwise_xor",
    "sequences": "rotary_embedding",
    "creation": "arange eye full full_like linspace one_hot ones ones_like tensor zeros zeros_like",
    "indexing": f"gather index index_put_ index_select masked_fill nonzero scatter scatter_add scatter_reduce "
    f"{patterns.SLICES}",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).resolve().parent.parent / "test_data_json"
    parser.add_argument("folder", nargs="?", type=Path, default=default)
    folder = parser.parse_args().folder

    modules = {module.__name__.rpartition(".")[2]: module for module in MODULES}
    for family in FAMILIES | modules:
        shutil.rmtree(folder / family, ignore_errors=True)
    family_of = {op: family for family, ops in FAMILIES.items() for op in ops.split()}
    writer = Writer()
    for name, module in modules.items():
        module.add_cases(writer)
        family_of = dict.fromkeys(writer.cases, name) | family_of
    for op in writer.cases:
        writer.save(op, folder / family_of[op] / op)


if __name__ == "__main__":
    main()
