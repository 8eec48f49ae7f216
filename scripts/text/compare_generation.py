#!/usr/bin/env python3
"""Checks that `tenon generate` gives the greedy ids of `transformers` 5 in f32, on the backend that TENON_BACKEND names.

It tries a small random model of each family, and any folders that it is given. It needs no network.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import tokenizers
import transformers
from random_models import FAMILIES, byte_tokenizer, greedy_ids, load_model, write_model

STORY = "Once upon a time, 3 naïve lighthouse keepers shared one lamp. "
NEW_TOKENS = 48


def agrees(tenon: Path, folder: Path) -> bool:
    model = load_model(folder)
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    # The longest is read in two parts.
    prompts = ["A", STORY, STORY * (600 // len(tokenizer.encode(STORY).ids) + 1) + "Then"]
    all_agree = True
    for prompt in prompts:
        ids = tokenizer.encode(prompt).ids
        options = ["--dtype", "f32", "--temperature", "0", "--max-new-tokens", str(NEW_TOKENS), "--ids"]
        output = subprocess.check_output([tenon, "generate", folder, "--prompt", prompt, *options])
        ours, theirs = json.loads(output.splitlines()[-1]), greedy_ids(model, ids, NEW_TOKENS)
        verdict = "equal" if ours == theirs else f"DIFFERENT\n  tenon        {ours}\n  transformers {theirs}"
        print(f"{folder.name}: {len(theirs)} ids after {len(ids)}, {len(set(theirs))} distinct: {verdict}", flush=True)
        all_agree = all_agree and ours == theirs
    return all_agree


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--tenon", type=Path, default=Path(__file__).resolve().parents[2] / "build/bin/tenon")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch) / family for family in FAMILIES]
        for folder in folders:
            write_model(folder.name, folder, width=256, shard_size="1MB")
            byte_tokenizer().save(str(folder / "tokenizer.json"))
        verdicts = [agrees(arguments.tenon, folder) for folder in folders + arguments.folders]
    print(f"{sum(verdicts)} of {len(verdicts)} models agree")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
