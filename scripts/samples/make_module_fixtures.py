#!/usr/bin/env python3
"""Rewrites tests/samples/modules/ with small PyTorch modules: each one's state, a call, and what that gives."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

FOLDER = Path(__file__).resolve().parents[2] / "tests/samples/modules"


def write(name: str, module: nn.Module, *inputs: Tensor, **masks: Any) -> None:
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.uniform_(-1, 1)
    tensors = {f"state.{key}": value.clone() for key, value in module.state_dict().items()}
    tensors |= {f"input.{at}": value for at, value in enumerate(inputs)} | masks
    module(*inputs, **masks)  # a spectral norm changes with each call
    output = module(*inputs, **masks)
    output = output[0] if isinstance(output, tuple) else output
    tensors |= {f"after.{key}": value.clone() for key, value in module.state_dict().items() if "running" in key}
    output.sin().sum().backward()
    tensors |= {"output": output.detach()} | {f"grad.{key}": value.grad for key, value in module.named_parameters()}
    save_file({key: value.contiguous() for key, value in tensors.items()}, FOLDER / f"{name}.safetensors")


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    padding = torch.tensor([[False, False, False], [False, False, True]])
    write(
        "transformer",
        nn.Transformer(4, 2, 1, 2, dim_feedforward=3, dropout=0),
        torch.randn(3, 2, 4),
        torch.randn(2, 2, 4),
        tgt_mask=nn.Transformer.generate_square_subsequent_mask(2),
        src_key_padding_mask=padding,
        memory_key_padding_mask=padding.clone(),
    )
    layer = nn.TransformerEncoderLayer(4, 1, 5, 0, "gelu", 1e-3, batch_first=True, norm_first=True, bias=False)
    write("encoder_layer", layer, torch.randn(2, 3, 4), src_key_padding_mask=padding)
    write("weight_norm", nn.utils.weight_norm(nn.Conv1d(2, 3, 2)), torch.randn(2, 2, 4))
    write("spectral_norm", nn.utils.spectral_norm(nn.ConvTranspose2d(2, 3, 2)), torch.randn(1, 2, 2, 2))
    write("embedding_bag", nn.EmbeddingBag(5, 2, padding_idx=1), torch.tensor([4, 1, 0, 4]), torch.tensor([0, 3, 3]))
    write("max_norm", nn.Embedding(4, 3, max_norm=0.9, norm_type=1), torch.tensor([3, 0, 3]))
    write("circular", nn.Conv2d(1, 1, (2, 3), padding="same", padding_mode="circular"), torch.randn(1, 1, 3, 4))
    write("reflect", nn.Conv1d(1, 2, 3, stride=2, padding=2, padding_mode="reflect"), torch.randn(2, 1, 5))
    write("cumulative", nn.BatchNorm1d(2, momentum=None), torch.randn(3, 2))
    write("projected", nn.LSTM(2, 3, 2, bidirectional=True, proj_size=1), torch.randn(3, 2, 2))
    attention = nn.MultiheadAttention(4, 2, add_bias_kv=True, add_zero_attn=True)
    causal = torch.ones(3, 3).triu(1) > 0
    write("open_keys", attention, *(torch.randn(3, 2, 4) for _ in range(3)), attn_mask=causal)


if __name__ == "__main__":
    main()
