"""Joins lists of compile commands into one for clang-tidy: lint_commands.py FOLDER LIST...

FOLDER gets the list, and holds the headers that scripts/lint has precompiled.
"""

import json
import re
import shlex
import sys
from pathlib import Path

# g++'s own, and those in which a command would differ from the precompiled headers.
LEFT_OUT = re.compile(
    r" -(Winvalid-pch|Wno-subobject-linkage|fpch-preprocess|O\w|fPI[CE]|fvisibility\S*|fno-math-errno)(?= )"
)
PRECOMPILED = re.compile(r" -include \S*cmake_pch\S*")


def for_each_file(entry: dict[str, str]) -> list[dict[str, str]]:
    """Gives each file of a folder that is compiled as one a command of its own."""
    whole = Path(entry["file"])
    if whole.parent.name != "Unity":
        return [entry]
    files = re.findall(r'^#include "(.+)"$', whole.read_text(), re.MULTILINE)
    return [entry | {"file": file, "command": entry["command"].replace(str(whole), file)} for file in files]


def for_clang(entry: dict[str, str], folder: Path) -> dict[str, str]:
    command = PRECOMPILED.sub("", LEFT_OUT.sub("", entry["command"]))
    if " -std=c++20" in command and " -pthread" not in command:
        name = "openmp" if " -fopenmp" in command else "tests" if " -DGTEST_" in command else "standard"
        command += " -include-pch " + shlex.quote(str(folder / f"{name}.pch"))
    return entry | {"command": command}


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    entries = [entry for path in sys.argv[2:] for entry in json.loads(Path(path).read_text())]
    # One command for a file that several targets compile.
    commands = {each["file"]: for_clang(each, folder) for entry in entries for each in for_each_file(entry)}
    (folder / "compile_commands.json").write_text(json.dumps(list(commands.values()), indent=0))
