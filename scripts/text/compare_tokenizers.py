#!/usr/bin/env python3
"""Compares `tenon tokenize` with the `tokenizers` package, and with `apply_chat_template` of `transformers`.

    scripts/text/compare_tokenizers.py [FOLDER...]              ids and decoded text, over awkward strings
    scripts/text/compare_tokenizers.py --characters FOLDER...   ids for every character of Unicode
    scripts/text/compare_tokenizers.py --chat FOLDER...         ids of conversations
    scripts/text/compare_tokenizers.py --time TEXT FOLDER...    megabytes a second of one thread's time

Without a folder it trains a tokenizer of each form in make_tokenizers.py. It fails if anything differs.
"""

import argparse
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
import unicodedata
from pathlib import Path
from typing import Any

from make_tokenizers import FORMS, TEXTS
from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parents[2]

# Latin with its marks, Greek, Cyrillic, Hebrew, Arabic, Devanagari, Bengali, Tamil, Thai, Tibetan, Hangul's letters,
# punctuation and symbols, kana, Han, Hangul, compatibility forms, mathematical letters, flags and emoji.
SCRIPTS = [(0, 0x24F), (0x300, 0x36F), (0x370, 0x3FF), (0x400, 0x4FF), (0x5B0, 0x5EA), (0x621, 0x669), (0x900, 0x97F)]
SCRIPTS += [(0x985, 0x9EF), (0xB82, 0xBFA), (0xE01, 0xE5B), (0xF40, 0xFBC), (0x1100, 0x11FF), (0x2000, 0x22FF)]
SCRIPTS += [(0x3000, 0x30FF), (0x4E00, 0x5FFF), (0xAC00, 0xB0FF), (0xFB00, 0xFB4F), (0xFF00, 0xFFFD)]
SCRIPTS += [(0x1D400, 0x1D7FF), (0x1F1E6, 0x1F1FF), (0x1F3F0, 0x1F64F)]


def awkward_texts(added: list[str], count: int) -> list[str]:
    draw = random.Random(0)
    prose = "".join(path.read_text() for path in sorted((ROOT / "docs").rglob("*.md")))

    def fragment() -> str:
        first, last = draw.choice(SCRIPTS)
        start = draw.randrange(len(prose))
        return draw.choice(
            [
                prose[start : start + draw.randrange(60)],
                "".join(chr(draw.randint(first, last)) for _ in range(draw.randint(1, 8))),
                draw.choice([" ", "\n", "\r\n", "\t", ".", "-", "0", "a", "\u2581", "\u200d"]) * draw.randint(1, 9),
                draw.choice([*added, " ", "'s", "'LL", *TEXTS]),
            ]
        )

    words = ["a" * 20000, " " * 5000 + "x", "".join(filter(str.isalpha, prose))[:20000], "e" + "\u0301\u0323" * 500]
    return TEXTS + words + ["".join(fragment() for _ in range(draw.randint(1, 10))) for _ in range(count)]


def tenon(folder: Path, lines: list[Any], *options: str) -> list[Any]:
    command = [str(ROOT / "build/bin/tenon"), "tokenize", str(folder), *options]
    text = "".join(json.dumps(line) + "\n" for line in lines)
    output = subprocess.run(command, input=text.encode(), stdout=subprocess.PIPE, check=True).stdout
    return [json.loads(line) for line in output.splitlines()]


def load(folder: Path) -> Any:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def report(label: str, inputs: list[Any], ours: list[Any], theirs: list[Any]) -> bool:
    wrong = [case for case in zip(inputs, ours, theirs, strict=True) if case[1] != case[2]]
    print(f"{label}: {len(wrong)} of {len(inputs)} differ")
    for case in sorted(wrong, key=lambda case: len(str(case)))[:2]:
        print("    {!a:.300}\n        Tenon {!a:.300}\n        peer  {!a:.300}".format(*case))
    return not wrong


def compare_texts(folder: Path) -> bool:
    peer = load(folder)
    texts = awkward_texts([token.content for token in peer.get_added_tokens_decoder().values()][:20], 3000)
    ids = [peer.encode(text).ids for text in texts]
    decoded = [peer.decode(row, skip_special_tokens=False) for row in ids]
    same_ids = report(f"{folder.name}, ids", texts, tenon(folder, texts), ids)
    return report(f"{folder.name}, decoded", ids, tenon(folder, ids, "--decode"), decoded) and same_ids


def compare_characters(folder: Path) -> bool:
    peer = load(folder)
    letters = [chr(n) for n in range(0x110000) if unicodedata.category(chr(n)) not in ("Cn", "Co", "Cs")]
    texts = [f"a{letter}b {letter}1" for letter in letters]
    return report(folder.name, texts, tenon(folder, texts), [peer.encode_batch_fast([text])[0].ids for text in texts])


def compare_chats(folder: Path) -> bool:
    from transformers import PreTrainedTokenizerFast

    peer = PreTrainedTokenizerFast.from_pretrained(folder)
    draw = random.Random(0)
    # In a message, Tenon leaves a special token as text.
    special = [token.content for token in peer.added_tokens_decoder.values() if token.special]
    texts = awkward_texts(["<think>\na</think>\n"], 300)[13:]
    texts = [text for text in texts if text and not any(name in text for name in special)]
    chats = []
    for _ in range(200):
        roles = ["system"] * draw.randint(0, 1) + (["user", "assistant"] * 3)[: draw.randint(1, 6)]
        chat = [{"role": role, "content": draw.choice(texts)} for role in roles]
        # Where a template of Mistral's drops the system message, Tenon keeps it.
        if "<first>" in peer.apply_chat_template([chat[0] | {"content": "<first>"}, *chat[1:]], tokenize=False):
            chats.append(chat)
    theirs = [
        peer.apply_chat_template(chat, add_generation_prompt=chat[-1]["role"] == "user", return_dict=False)
        for chat in chats
    ]
    return report(folder.name, chats, tenon(folder, chats, "--chat"), theirs)


def compare_speed(folder: Path, text: str) -> bool:
    """Each side starts with an empty cache. Tenon's time is the command's, JSON included, less that for no input."""
    pieces = [text[start : start + 2000] for start in range(0, len(text), 2000)]
    lines = "".join(json.dumps(piece, ensure_ascii=False) + "\n" for piece in pieces).encode()

    def command_seconds(given: bytes) -> float:
        start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(
            [ROOT / "build/bin/tenon", "tokenize", folder], input=given, stdout=subprocess.DEVNULL, check=True
        )
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start

    def peer_seconds() -> float:
        peer = load(folder)
        start = time.process_time()
        peer.encode_batch_fast(pieces)
        return time.process_time() - start

    rounds = [(command_seconds(lines), command_seconds(b""), peer_seconds()) for _ in range(3)]
    whole, loading, theirs = map(min, zip(*rounds, strict=True))
    size, ours = len(text.encode()) / 1e6, whole - loading
    print(f"{folder.name}: {size / ours:.1f} MB/s against {size / theirs:.1f}, {theirs / ours:.1f} times")
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="*")
    parser.add_argument("--characters", action="store_true")
    parser.add_argument("--chat", action="store_true")
    parser.add_argument("--time", type=Path)
    arguments = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    with tempfile.TemporaryDirectory() as scratch:
        folders = arguments.folders or [Path(scratch, form.__name__) for form in FORMS]
        for folder, form in zip(folders, [] if arguments.folders else FORMS, strict=False):
            folder.mkdir()
            form(awkward_texts([], 1000)[13:], 3000).save(str(folder / "tokenizer.json"))
        if arguments.time:
            results = [compare_speed(folder, arguments.time.read_text()) for folder in folders]
        else:
            compare = compare_chats if arguments.chat else compare_characters if arguments.characters else compare_texts
            results = [compare(folder) for folder in folders]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
