"""The workloads of benchmarks/inference.cpp, in PyTorch at its fastest eager set-up."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torch_workloads import Transformer, normalised, residual_network

PROMPT_LENGTH = 128
GENERATED_TOKENS = 120


def resnet18() -> nn.Module:
    """In eval mode, with each batch norm folded into its convolution."""
    stem = nn.Sequential(normalised(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1))
    model = residual_network(stem, (2, 2, 2, 2), 1, 1000).eval()
    for steps in list(model.modules()):
        if isinstance(steps, nn.Sequential) and isinstance(steps[0], nn.Conv2d):
            steps[0] = fuse_conv_bn_eval(steps[0], steps.pop(1))
    return model


def resnet18_pass(batch: int) -> Callable[[], object]:
    model = resnet18().to(memory_format=torch.channels_last)
    images = torch.randn(batch, 3, 224, 224).to(memory_format=torch.channels_last)
    return lambda: model(images)


def distilgpt2_token(batch: int) -> Callable[[], object]:
    """Greedy generation into a cache that is allocated once, over the positions that Tenon's run covers."""
    model = Transformer(50257, 1024, 768, 6).eval()
    *blocks, last_norm = model.body
    # MKL multiplies a vector about twice as fast by a weight that lies in memory as [in, out].
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            layer.weight.data = layer.weight.t().contiguous().t()
    head = model.words.detach().t().contiguous().t()
    cache = torch.randn(len(blocks), 2, batch, 12, PROMPT_LENGTH + GENERATED_TOKENS, 64)
    layers = list(zip(blocks, cache, strict=True))
    positions = itertools.cycle(range(PROMPT_LENGTH, PROMPT_LENGTH + GENERATED_TOKENS))
    tokens = torch.zeros(batch, 1, dtype=torch.int64)

    def attend(heads: Tensor, stored: Tensor, position: int) -> Tensor:
        heads = heads.permute(2, 0, 3, 1, 4)
        stored[:, :, :, position : position + 1] = heads[1:]
        keys, values = stored[:, :, :, : position + 1]
        return functional.scaled_dot_product_attention(heads[0], keys, values).view(batch, 1, -1)

    def generate() -> object:
        nonlocal tokens
        position = next(positions)
        x = functional.embedding(tokens, model.words) + model.places[position]
        for block, stored in layers:
            x += block.from_heads(attend(block.to_heads(x), stored, position))
            x += block.mlp(x)
        tokens = functional.linear(last_norm(x), head).argmax(-1)
        return tokens.tolist()

    return generate


WORKLOADS = {"resnet18": resnet18_pass, "distilgpt2": distilgpt2_token}
