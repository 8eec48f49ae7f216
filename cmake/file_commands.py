"""Joins lists of compile commands, and gives each file of a folder that is compiled as one a command of its own."""

import json
import re
import sys
from pathlib import Path


def for_each_file(entry: dict[str, str]) -> list[dict[str, str]]:
    whole = Path(entry["file"])
    if whole.parent.name != "Unity":
        return [entry]
    files = re.findall(r'^#include "(.+)"$', whole.read_text(), re.MULTILINE)
    return [entry | {"file": file, "command": entry["command"].replace(str(whole), file)} for file in files]


if __name__ == "__main__":
    entries = [entry for path in sys.argv[1:] for entry in json.loads(Path(path).read_text())]
    json.dump([each for entry in entries for each in for_each_file(entry)], sys.stdout, indent=0)
