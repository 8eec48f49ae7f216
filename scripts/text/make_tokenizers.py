#!/usr/bin/env python3
"""Trains a tiny tokenizer of each published form with the `tokenizers` package, and writes it to tests/samples/text
with the ids and the decoded text that the package gives for some awkward strings."""

import json
import struct
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

FOLDER = Path(__file__).resolve().parents[2] / "tests/samples/text"

TEXTS = [
    "",
    " ",
    "The cat doesn't sit; THEY'LL say it's 12345 o'clock...",
    "  two  spaces,\ta tab\r\n\r\n  and lines \n",
    "<s>the</s> cat <mask> sat[MASK]<|im_end|>\n<|eot_id|> <think> thecat <unk>",
    "Caf\u00e9 cafe\u0301 \u0130stanbul \u039f\u0394\u039f\u03a3 Stra\u00dfe \uff21\ufb01 a\u0323\u0307a\u0307\u0323",
    "\u4e16\u754c\u3001\u3053\u3093 \ud55c\u1100\u1161 \u0645\u0631\u062d\u0628\u0627 \u0915\u094d\u0937\u093f \u0663",
    "\U0001f468\u200d\U0001f469 \u2764\ufe0f\x00\x1c\x85\u00a0\u180e\u200b\u3000\ufffd \u2581the",
    "the" * 40,
]

WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def trained(tokenizer: Any, trainer: Any, corpus: list[str]) -> Any:
    tokenizer.train_from_iterator(corpus, trainer)
    return tokenizer


def with_model(tokenizer: Any, **fields: Any) -> Any:
    content = json.loads(tokenizer.to_str())
    content["model"] |= fields
    return Tokenizer.from_str(json.dumps(content))


def template(tokenizer: Any, single: str, pair: str) -> Any:
    names = {word.split(":")[0] for word in pair.split() if word[0] != "$"}
    return processors.TemplateProcessing(single, pair, [(name, tokenizer.token_to_id(name)) for name in sorted(names)])


def byte_level(corpus: list[str], size: int, first: Any, special: list[Any], **options: bool) -> Any:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*first, pre_tokenizers.ByteLevel(**options)])
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trained(
        tokenizer, trainers.BpeTrainer(vocab_size=256 + size, initial_alphabet=alphabet, show_progress=False), corpus
    )
    tokenizer.add_special_tokens(special)
    return tokenizer


def roberta(corpus: list[str], size: int) -> Any:
    special = ["<s>", "</s>", "<pad>", AddedToken("<mask>", lstrip=True, rstrip=True, normalized=True)]
    tokenizer = byte_level(corpus, size, [pre_tokenizers.Digits(True)], special, add_prefix_space=True)
    ends = [(name, tokenizer.token_to_id(name)) for name in ("</s>", "<s>")]
    tokenizer.post_processor = processors.RobertaProcessing(*ends)
    return tokenizer


def llama3(corpus: list[str], size: int) -> Any:
    split = pre_tokenizers.Split(Regex(WORDS.replace("DIGITS", r"\p{N}{1,3}")), "isolated")
    begin = "<|begin_of_text|>"
    special = [begin, "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
    tokenizer = byte_level(corpus, size, [split], special, add_prefix_space=False, use_regex=False)
    around = template(tokenizer, f"{begin} $A", f"{begin} $A {begin}:1 $B:1")
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), around])
    merges = json.loads(tokenizer.to_str())["model"]["merges"]
    return with_model(tokenizer, ignore_merges=True, merges=merges[: len(merges) * 3 // 4])


def qwen(corpus: list[str], size: int) -> Any:
    split = pre_tokenizers.Split(Regex(WORDS.replace("DIGITS", r"\p{N}")), "isolated")
    special = ["<|im_start|>", "<|im_end|>"]
    tokenizer = byte_level(corpus, size, [split], special, add_prefix_space=False, use_regex=False)
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_tokens([AddedToken(name, normalized=False) for name in ("<think>", "</think>")])
    return tokenizer


def mistral(corpus: list[str], size: int) -> Any:
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    special = ["<unk>", "<s>", "</s>"]
    trainer = trainers.BpeTrainer(
        vocab_size=size, limit_alphabet=size // 2, special_tokens=special, show_progress=False
    )
    vocabulary = trained(tokenizer, trainer, corpus).get_vocab()
    tokenizer = with_model(tokenizer, vocab=vocabulary | {f"<0x{n:02X}>": len(vocabulary) + n for n in range(256)})
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.post_processor = template(tokenizer, "<s> $A", "<s> $A <s>:1 $B:1")
    steps = [decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    return tokenizer


def llama2(corpus: list[str], size: int) -> Any:
    """Its merges are in no order that training gives, as those converted from SentencePiece."""
    content = json.loads(mistral(corpus, size).to_str())
    content["pre_tokenizer"] = None
    content["model"]["merges"].reverse()
    tokenizer = Tokenizer.from_str(json.dumps(content))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("\u2581"), normalizers.Replace(" ", "\u2581")])
    return tokenizer


def bert(corpus: list[str], size: int) -> Any:
    tokenizer = Tokenizer(models.WordPiece())
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    special = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]"]
    options = {"vocab_size": size + 40, "limit_alphabet": size // 2, "special_tokens": special, "show_progress": False}
    trained(tokenizer, trainers.WordPieceTrainer(**options), corpus)
    tokenizer.post_processor = template(tokenizer, "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1")
    tokenizer.add_tokens([AddedToken("Cat", single_word=True)])
    return tokenizer


def character_map(replacements: dict[str, str]) -> bytes:
    """SentencePiece's double array, in which a node's children lie at its base xor their bytes."""
    units = {0: 0}
    bases: set[int] = set()
    strings = bytearray()

    def place(node: int, entries: dict[bytes, str]) -> None:
        labels = {key[0] if key else 0 for key in entries}
        base = next(n for n in range(512) if n not in bases and not any(n ^ label in units for label in labels))
        bases.add(base)
        units[node] |= (node ^ base) << 10 | (b"" in entries) << 8
        units.update({base ^ label: label for label in labels})
        if b"" in entries:
            units[base] = 1 << 31 | len(strings)
            strings.extend(entries[b""].encode() + b"\0")
        for label in sorted(labels - {0}):
            place(base ^ label, {key[1:]: value for key, value in entries.items() if key[:1] == bytes([label])})

    place(0, {key.encode(): value for key, value in replacements.items()})
    count = (max(units) | 255) + 1
    return struct.pack(f"<{count + 1}I", 4 * count, *(units.get(n, 0) for n in range(count))) + bytes(strings)


def t5(corpus: list[str], size: int) -> Any:
    tokenizer = Tokenizer(models.Unigram())
    table = character_map({"\n": " ", "\r": " ", "\uff21": "A", "\ufb01": "fi", "e\u0301": "\u00e9", "\u200b": ""})
    spaces = normalizers.Replace(Regex(" {2,}"), " ")
    tokenizer.normalizer = normalizers.Sequence([normalizers.Precompiled(table), spaces])
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.decoder = decoders.Metaspace()
    special = ["<pad>", "</s>", "<unk>"]
    trainer = trainers.UnigramTrainer(vocab_size=size, special_tokens=special, unk_token="<unk>", show_progress=False)
    trained(tokenizer, trainer, [text.encode("ascii", "ignore").decode() + " \u00e9" for text in corpus])
    tokenizer.post_processor = template(tokenizer, "$A </s>", "$A </s> $B </s>")
    return tokenizer


def mixed(corpus: list[str], size: int) -> Any:
    """The components that no other form has."""
    affixes = {"continuing_subword_prefix": "##", "end_of_word_suffix": "</w>"}
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", **affixes))
    steps = [normalizers.Strip(), normalizers.NFKD(), normalizers.StripAccents(), normalizers.Lowercase()]
    tokenizer.normalizer = normalizers.Sequence([*steps, normalizers.NFKC()])
    cuts = [pre_tokenizers.Split(Regex(r"[[aeiou]\s]t"), "merged_with_previous"), pre_tokenizers.Whitespace()]
    cuts += [pre_tokenizers.Punctuation("contiguous"), pre_tokenizers.Split("h", "merged_with_next")]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*cuts, pre_tokenizers.Digits()])
    options = {"vocab_size": size + 40, "limit_alphabet": size // 3, "show_progress": False, **affixes}
    trained(tokenizer, trainers.BpeTrainer(special_tokens=["<unk>", "<s>", "</s>"], **options), corpus)
    tokenizer.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 1))
    return tokenizer


FORMS = [bert, llama2, llama3, mistral, mixed, qwen, roberta, t5]


def results_of(tokenizer: Any) -> dict[str, Any]:
    ids = [tokenizer.encode(text).ids for text in TEXTS]
    tokenizer.enable_truncation(21)
    pair = tokenizer.encode(TEXTS[2], TEXTS[3])
    tokenizer.no_truncation()
    decoded = [tokenizer.decode(row) for row in ids]
    return {"ids": ids, "decoded": decoded, "pair_ids": pair.ids, "pair_type_ids": pair.type_ids}


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    results: dict[str, Any] = {"texts": TEXTS}
    for form in FORMS:
        path = FOLDER / f"{form.__name__}.json"
        path.write_text(form([*TEXTS[2:4] * 9, *TEXTS[5:]], 80).to_str() + "\n")
        results[form.__name__] = results_of(Tokenizer.from_file(str(path)))
    (FOLDER / "results.json").write_text(json.dumps(results, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
