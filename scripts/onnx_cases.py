#!/usr/bin/env python3
"""Writes ONNX's own cases for its operators as test folders, for `tenon check FOLDER`.

    scripts/onnx_cases.py FOLDER

It needs the `onnx` package.
"""

import argparse
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_node_model_tests


def write_tensors(folder: Path, prefix: str, values: list[Any]) -> None:
    """Leaves out sequences and absent values, which Tenon refuses as inputs and outputs."""
    for number, value in enumerate(values):
        tensor = numpy_helper.from_array(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value
        if isinstance(tensor, onnx.TensorProto):
            (folder / f"{prefix}_{number}.pb").write_bytes(tensor.SerializeToString())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    root = parser.parse_args().folder
    warnings.simplefilter("ignore")
    for case in load_node_model_tests():
        folder = root / case.name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "model.onnx").write_bytes(case.model.SerializeToString())
        (folder / "data.json").write_text(json.dumps({"rtol": case.rtol, "atol": case.atol}))
        for number, (inputs, outputs) in enumerate(case.data_sets):
            data = folder / f"test_data_set_{number}"
            data.mkdir(exist_ok=True)
            write_tensors(data, "input", inputs)
            write_tensors(data, "output", outputs)


if __name__ == "__main__":
    main()
