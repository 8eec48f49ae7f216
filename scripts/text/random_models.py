#!/usr/bin/env python3
"""Small random language models of each family, as `transformers` 5 saves them.

Run as a program, it writes the tests' samples: tiny ones, with the logits and greedy ids that `transformers` gives.
"""

import json
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from safetensors.torch import save_file

LLAMA_3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}

FAMILIES: dict[str, dict[str, Any]] = {
    "llama2": {
        "model_type": "llama",
        "num_key_value_heads": 4,
        "attention_bias": True,
        "mlp_bias": True,
        "rope_parameters": {"rope_type": "linear", "rope_theta": 10000.0, "factor": 2.0},
    },
    "llama3": {"model_type": "llama", "tie_word_embeddings": True, "rope_parameters": LLAMA_3_ROPE},
    "mistral": {"model_type": "mistral", "sliding_window": 7},
    "qwen2": {"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
    "qwen3": {"model_type": "qwen3", "tie_word_embeddings": True, "head_dim": 16},
}


def byte_tokenizer() -> Any:
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({letter: at for at, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    return tokenizer


def write_model(family: str, folder: Path, width: int, vocabulary: int = 256, shard_size: str = "1GB") -> None:
    """In bf16, with norms and biases that are not their initial ones and zeros."""
    sizes = {"hidden_size": width, "intermediate_size": width * 3 // 2, "vocab_size": vocabulary}
    usual = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    ends = {"bos_token_id": None, "eos_token_id": None, "max_position_embeddings": 2048}
    config = transformers.AutoConfig.for_model(**(sizes | usual | ends | FAMILIES[family]))
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        deviation = 0.3 if parameter.dim() == 1 else 1.5 / parameter.shape[1] ** 0.5
        parameter.data.normal_(1 if "norm" in name else 0, deviation)
    model.to(torch.bfloat16).save_pretrained(folder, max_shard_size=shard_size)


def load_model(folder: Path) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, local_files_only=True)


def greedy_ids(model: Any, prompt: list[int], count: int, repetition_penalty: float = 1.0) -> list[int]:
    ids = torch.tensor([prompt], device=model.device)
    options = {"do_sample": False, "max_new_tokens": count, "repetition_penalty": repetition_penalty}
    return list(model.generate(ids, attention_mask=torch.ones_like(ids), **options)[0, len(prompt) :].tolist())


def write_samples(samples: Path) -> None:
    prompt = [(7 * at * at + 3 * at) % 32 for at in range(12)]
    results = {"prompt": torch.tensor(prompt)}
    for family in FAMILIES:
        folder = samples / family
        write_model(family, folder, width=16, vocabulary=32, shard_size="6KB" if family == "mistral" else "1GB")
        (folder / "generation_config.json").unlink()
        model = load_model(folder)
        results[f"{family}.logits"] = model(torch.tensor([prompt])).logits[0].detach()
        results[f"{family}.greedy"] = torch.tensor(greedy_ids(model, prompt, 8))
        results[f"{family}.penalised"] = torch.tensor(greedy_ids(model, prompt, 8, 1.5))
        model(torch.tensor([prompt]), labels=torch.tensor([prompt])).loss.backward()
        results[f"{family}.gradient"] = model.model.embed_tokens.weight.grad
    save_file(results, samples / "results.safetensors")

    letters = {letter: at for at, letter in enumerate("abcdefghijklmnopqrstuvwxyz .,!?-")}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(letters, []))
    tokenizer.decoder = tokenizers.decoders.Fuse()
    (samples / "llama3/tokenizer.json").write_text(json.dumps(json.loads(tokenizer.to_str())) + "\n")


if __name__ == "__main__":
    write_samples(Path(__file__).resolve().parents[2] / "tests/samples/language")
