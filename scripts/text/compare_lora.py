#!/usr/bin/env python3
"""Compares `tenon finetune` with `peft`, on the CPU in f32.

    scripts/text/compare_lora.py FOLDER --data FILE.jsonl --adapter DIR    the loss of conversations, with an adapter
    scripts/text/compare_lora.py FOLDER --time TEXT                        seconds for a step, and the peak of memory

A timed step has 4 x 256 tokens, all of them scored, rank 8 on each linear layer but the head, clipping and AdamW.
"""

import argparse
import json
import multiprocessing
import re
import resource
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

TENON = Path(__file__).resolve().parents[2] / "build/bin/tenon"
BATCH, LENGTH = 4, 256


def load_model(folder: Path) -> Any:
    import torch
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def print_loss(folder: Path, data: Path, adapter: Path) -> None:
    """Scores each answer with its end token, as `tenon finetune --evaluate` does."""
    import torch
    from peft import PeftModel
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = PeftModel.from_pretrained(load_model(folder), adapter).eval()
    losses = []
    for line in data.read_text().splitlines():
        messages = json.loads(line)["messages"]
        ids = tokenizer.apply_chat_template(messages, return_dict=False)
        with torch.no_grad():
            logits = model(torch.tensor([ids])).logits[0]
        each = torch.nn.functional.cross_entropy(logits[:-1], torch.tensor(ids[1:]), reduction="none")
        for turn in (n for n, message in enumerate(messages) if message["role"] == "assistant"):
            start = len(tokenizer.apply_chat_template(messages[:turn], add_generation_prompt=True, return_dict=False))
            losses.append(each[start - 1 : ids.index(tokenizer.eos_token_id, start)])
    print(f"loss {torch.cat(losses).mean():.6f}")


def time_peft(folder: Path, steps: int) -> tuple[list[float], float]:
    import torch
    from peft import LoraConfig, get_peft_model

    model = get_peft_model(load_model(folder), LoraConfig(r=8, lora_alpha=16, target_modules="all-linear")).train()
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, lr=5e-4, weight_decay=0)
    seconds = []
    for _ in range(steps):
        ids = torch.randint(model.config.vocab_size, (BATCH, LENGTH))
        start = time.perf_counter()
        model(ids, labels=ids, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def time_tenon(folder: Path, steps: int, text: str, options: list[str]) -> tuple[list[float], float]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    # The end token follows, and is predicted from these.
    ids = tokenizer.encode(text).ids[: steps * BATCH * LENGTH]
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "data.jsonl")
        data.write_text(json.dumps({"text": tokenizer.decode(ids)}))
        command = [str(TENON), "finetune", str(folder), "--data", str(data), "--output", scratch, "--steps", str(steps)]
        command += ["--batch-size", str(BATCH), "--max-length", str(LENGTH + 1), *options]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    seconds = [float(found) for found in re.findall(r"([\d.]+) s$", output, re.MULTILINE)]
    return seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--adapter", type=Path)
    parser.add_argument("--time", type=Path)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--only", choices=["tenon", "peft"])
    arguments, tenon_options = parser.parse_known_args()
    if not arguments.time:
        print_loss(arguments.folder, arguments.data, arguments.adapter)
        return
    runs: dict[str, Any] = {
        "tenon": (time_tenon, (arguments.folder, arguments.steps, arguments.time.read_text(), tenon_options)),
        "peft": (time_peft, (arguments.folder, arguments.steps)),
    }
    for name in [arguments.only] if arguments.only else runs:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            seconds, kilobytes = pool.apply(*runs[name])
        steps = " ".join(f"{each:.2f}" for each in seconds)
        print(f"{name}: at best {min(seconds):.2f} s a step ({steps}), {kilobytes * 1024 / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
