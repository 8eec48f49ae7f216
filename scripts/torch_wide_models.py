"""The models of tools/workloads that the library does not ship, in PyTorch."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

HEAD_WIDTH = 64


def to_heads(x: Tensor) -> Tensor:
    return x.unflatten(2, (-1, HEAD_WIDTH)).transpose(1, 2)


def from_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


class SelfAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project_in, self.project_out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor, mask: Tensor | None = None, rate: float = 0) -> Tensor:
        heads = [to_heads(part) for part in self.project_in(x).chunk(3, -1)]
        return self.project_out(from_heads(functional.scaled_dot_product_attention(*heads, mask, rate)))


class EncoderBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention = SelfAttention(width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def with_norms_before(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.first_norm(x))
        return x + self.mlp(self.second_norm(x))

    def with_norms_after(self, x: Tensor, is_real: Tensor, rate: float) -> Tensor:
        x = self.first_norm(x + functional.dropout(self.attention(x, is_real, rate), rate))
        return self.second_norm(x + functional.dropout(self.mlp(x), rate))


class VisionTransformer(nn.Module):
    def __init__(self, side: int, depth: int, width: int = 384, patch: int = 16) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, patch, patch)
        self.class_token = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(0.02 * torch.randn((side // patch) ** 2 + 1, width))
        self.blocks = nn.ModuleList(EncoderBlock(width) for _ in range(depth))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 1000)

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.patches(images).flatten(2).transpose(1, 2)
        x = torch.cat([self.class_token.expand(len(images), -1, -1), tokens], 1) + self.positions
        for block in self.blocks:
            x = block.with_norms_before(x)
        return self.head(self.norm(x[:, 0]))


class Bert(nn.Module):
    def __init__(self, vocabulary: int, width: int, depth: int, mask: Tensor) -> None:
        super().__init__()
        self.words, self.norm, self.head = nn.Embedding(vocabulary, width), nn.LayerNorm(width), nn.Linear(width, 9)
        self.blocks = nn.ModuleList(EncoderBlock(width) for _ in range(depth))
        self.is_real = nn.Buffer(mask)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.norm(self.words(tokens))
        for block in self.blocks:
            x = block.with_norms_after(x, self.is_real, 0.1)
        return self.head(x)


class LlamaConfig(NamedTuple):
    vocabulary: int
    width: int
    hidden: int
    depth: int
    group: int


def rotated(heads: Tensor, rotation: Tensor) -> Tensor:
    low, high = heads.chunk(2, -1)
    return (heads * rotation[0] + torch.cat([-high, low], -1) * rotation[1]).to(heads.dtype)


class LlamaBlock(nn.Module):
    def __init__(self, config: LlamaConfig) -> None:
        super().__init__()
        width, self.group = config.width, config.group
        self.first_norm, self.second_norm = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        self.query, self.out = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.key, self.value = (nn.Linear(width, width // config.group, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(width, config.hidden, bias=False) for _ in range(2))
        self.down = nn.Linear(config.hidden, width, bias=False)

    def project(self, x: Tensor, rotation: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        query, key, value = (to_heads(layer(x)) for layer in (self.query, self.key, self.value))
        return rotated(query, rotation), rotated(key, rotation), value

    def finish(self, x: Tensor, attended: Tensor) -> Tensor:
        x = x + self.out(attended)
        normed = self.second_norm(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))

    def forward(self, x: Tensor, rotation: Tensor) -> Tensor:
        heads = self.project(self.first_norm(x), rotation)
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True)
        return self.finish(x, from_heads(attended))

    def decode(self, x: Tensor, rotation: Tensor, position: Tensor, is_past: Tensor) -> Tensor:
        query, key, value = self.project(self.first_norm(x), rotation)
        self.cached_keys[:, :, position] = key
        self.cached_values[:, :, position] = value
        queries = query.reshape(len(x), -1, self.group, HEAD_WIDTH)
        attended = functional.scaled_dot_product_attention(queries, self.cached_keys, self.cached_values, is_past)
        return self.finish(x, attended.reshape(x.shape))


class LlamaBody(nn.Module):
    def __init__(self, config: LlamaConfig, length: int) -> None:
        super().__init__()
        self.words, self.norm = nn.Embedding(config.vocabulary, config.width), nn.RMSNorm(config.width, 1e-5)
        self.blocks = nn.ModuleList(LlamaBlock(config) for _ in range(config.depth))
        rates = 10000.0 ** (torch.arange(HEAD_WIDTH // 2) * (-2 / HEAD_WIDTH))
        angles = torch.outer(torch.arange(length), rates).repeat(1, 2)
        self.rotation = nn.Buffer(torch.stack([angles.cos(), angles.sin()]))


class Llama(LlamaBody):
    def __init__(self, config: LlamaConfig, length: int) -> None:
        super().__init__(config, length)
        self.head = nn.Linear(config.width, config.vocabulary, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.words(tokens)
        for block in self.blocks:
            x = block(x, self.rotation)
        return self.head(self.norm(x))


class Decoder(LlamaBody):
    def __init__(self, config: LlamaConfig, batch: int, length: int, dtype: torch.dtype) -> None:
        super().__init__(config, length)
        nn.init.normal_(self.words.weight, 0, 0.02)
        self.position = nn.Buffer(torch.tensor([length * 500 // 1024]))
        cache = (batch, config.width // HEAD_WIDTH // config.group, length, HEAD_WIDTH)
        for block in self.blocks:
            block.cached_keys, block.cached_values = nn.Buffer(torch.randn(cache)), nn.Buffer(torch.randn(cache))
        for part in (self.words, self.norm, self.blocks):
            part.to(dtype)

    def forward(self, token: Tensor) -> Tensor:
        is_past = torch.arange(self.rotation.size(1), device=token.device)[None] <= self.position
        x, rotation = self.words(token), self.rotation[:, self.position]
        for block in self.blocks:
            x = block.decode(x, rotation, self.position, is_past)
        return functional.linear(self.norm(x), self.words.weight)


class TimedBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(8, width), nn.SiLU(), nn.Conv2d(width, outputs, 3, padding=1))
            for width in (inputs, outputs)
        )
        self.shift = nn.Linear(128, outputs)
        self.shortcut = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        return self.second(self.first(x) + self.shift(time)[..., None, None]) + self.shortcut(x)


class Level(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.before, self.after = TimedBlock(width, width), TimedBlock(2 * width, width)
        self.down, self.up = nn.Conv2d(width, 2 * width, 3, 2, 1), nn.Conv2d(2 * width, width, 3, 1, 1)


class UNet(nn.Module):
    def __init__(self, width: int, batch: int, levels: int = 3) -> None:
        super().__init__()
        self.stem, self.head = nn.Conv2d(3, width, 3, padding=1), nn.Conv2d(width, 3, 3, padding=1)
        self.ladder = nn.ModuleList(Level(width << level) for level in range(levels))
        self.norm, self.attention = nn.GroupNorm(8, width << levels), SelfAttention(width << levels)
        self.time = nn.Buffer(torch.randn(batch, 128))

    def forward(self, images: Tensor) -> Tensor:
        x, skips = self.stem(images), []
        for level in self.ladder:
            skips.append(level.before(x, self.time))
            x = level.down(skips[-1])
        x = x + self.attention(self.norm(x).flatten(2).transpose(1, 2)).transpose(1, 2).reshape(x.shape)
        for level in self.ladder[::-1]:
            skip = skips.pop()
            lower = level.up(functional.interpolate(x, skip.shape[2:]))
            x = level.after(torch.cat([skip, lower.to(skip.dtype)], 1), self.time)
        return self.head(x)


def normed(inputs: int, outputs: int, window: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, window, stride, window // 2, groups=groups, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU6(inplace=True)]


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, inner: int, outputs: int, stride: int) -> None:
        super().__init__()
        layers = normed(inputs, inner, 1) + normed(inner, inner, 3, stride, inner) + normed(inner, outputs, 1)
        self.body = nn.Sequential(*layers[:-1])

    def forward(self, x: Tensor) -> Tensor:
        y = self.body(x)
        return x + y if y.shape == x.shape else y


def mobilenet_v2() -> nn.Module:
    layers, channels = normed(3, 32, 3, 2), 32
    stages = zip((16, 24, 32, 64, 96, 160, 320), (1, 2, 3, 4, 3, 3, 1), (1, 2, 2, 2, 1, 2, 1), strict=True)
    for outputs, blocks, first_stride in stages:
        for stride in [first_stride] + [1] * (blocks - 1):
            layers.append(InvertedResidual(channels, channels * (1 if outputs == 16 else 6), outputs, stride))
            channels = outputs
    return nn.Sequential(*layers, *normed(320, 1280, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000))


class GraphNetwork(nn.Module):
    def __init__(self, nodes: int, width: int) -> None:
        super().__init__()
        self.own, self.neighbours = (nn.ModuleList(nn.Linear(width, width) for _ in range(3)) for _ in range(2))
        self.head = nn.Linear(width, 40)
        self.senders, self.receivers = (nn.Buffer(torch.randint(nodes, [7 * nodes])) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        for own, neighbours in zip(self.own, self.neighbours, strict=True):
            messages = x.index_select(0, self.senders)
            received = torch.zeros_like(x).scatter_add(0, self.receivers[:, None].expand_as(messages), messages)
            x = torch.relu(own(x) + neighbours(received / 7))
        return self.head(x)
