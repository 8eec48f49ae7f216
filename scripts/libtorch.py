"""Building C++ against the LibTorch of the PyTorch that is installed."""

import os
import sys
from pathlib import Path

from torch.utils import cpp_extension


def compiler_command(source: Path, program: Path) -> list[str]:
    return [os.environ.get("CXX", "c++"), "-std=c++20", "-O2", str(source), "-o", str(program)]


def libtorch_flags() -> list[str]:
    # conda's LibTorch lies in the prefix, and pip's in the package.
    folders = [f"{sys.prefix}/lib", *cpp_extension.library_paths()]
    flags = ["-DWITH_LIBTORCH", *(f"-I{folder}" for folder in cpp_extension.include_paths())]
    flags += [flag for folder in folders for flag in (f"-L{folder}", f"-Wl,-rpath,{folder}")]
    return [*flags, "-ltorch_cpu", "-lc10", "-pthread"]
