"""The workloads of tools/workloads, in PyTorch."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import torch
import torch_wide_models as wide
from torch import Tensor, nn
from torch.nn import functional

SGD = partial(torch.optim.SGD, lr=0.01, fused=True)
MOMENTUM = partial(SGD, momentum=0.9)
ADAMW = partial(torch.optim.AdamW, lr=3e-4, fused=True)


def classification_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, -2), targets.flatten())


class Task(NamedTuple):
    """Without an optimizer, a step only predicts."""

    model: nn.Module
    inputs: Tensor
    targets: Tensor
    optimizer: Callable[[Iterable[Tensor]], torch.optim.Optimizer] | None
    score: Callable[[Tensor, Tensor], Tensor] = classification_loss


def normalised(inputs: int, outputs: int, window: int, stride: int = 1, relu: bool = True) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, window, stride, padding=window // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True) if relu else nn.Identity())


class ResidualBlock(nn.Module):
    """A bottleneck if it has more outputs than its width."""

    def __init__(self, inputs: int, width: int, outputs: int, stride: int) -> None:
        super().__init__()
        if outputs == width:
            steps = [normalised(inputs, width, 3, stride), normalised(width, width, 3, relu=False)]
        else:
            steps = [normalised(inputs, width, 1), normalised(width, width, 3, stride)]
            steps.append(normalised(width, outputs, 1, relu=False))
        self.steps = nn.Sequential(*steps)
        changes_shape = stride > 1 or inputs != outputs
        self.shortcut = normalised(inputs, outputs, 1, stride, relu=False) if changes_shape else nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        return torch.relu_(self.steps(images) + self.shortcut(images))


def residual_network(stem: nn.Module, depths: tuple[int, ...], expansion: int, classes: int) -> nn.Module:
    network, channels = nn.Sequential(stem), 64
    for width, depth in zip((64, 128, 256, 512), depths, strict=True):
        for stride in [1 if width == 64 else 2] + [1] * (depth - 1):
            network.append(ResidualBlock(channels, width, width * expansion, stride))
            channels = width * expansion
    return network.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)])


class CharLstm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed, self.lstm, self.head = nn.Embedding(256, width), nn.LSTM(width, width, 2), nn.Linear(width, 256)

    def forward(self, tokens: Tensor) -> Tensor:
        states, _ = self.lstm(self.embed(tokens))
        return self.head(states)


class TransformerBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.to_heads = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Unflatten(2, (3, -1, 64)))
        self.from_heads = nn.Linear(width, width)
        expand, contract = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), expand, nn.GELU("tanh"), contract)

    def forward(self, x: Tensor) -> Tensor:
        heads = [each.transpose(1, 2) for each in self.to_heads(x).unbind(2)]
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.from_heads(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Transformer(nn.Module):
    def __init__(self, vocabulary: int, length: int, width: int, depth: int) -> None:
        super().__init__()
        self.words = nn.Parameter(0.02 * torch.randn(vocabulary, width))
        self.places = nn.Parameter(0.02 * torch.randn(length, width))
        self.body = nn.Sequential(*(TransformerBlock(width) for _ in range(depth)), nn.LayerNorm(width))

    def forward(self, tokens: Tensor) -> Tensor:
        return functional.linear(self.body(functional.embedding(tokens, self.words) + self.places), self.words)


def classified(batch: int, shape: tuple[int, ...], classes: int) -> tuple[Tensor, Tensor]:
    return torch.randn(batch, *shape), torch.randint(classes, [batch])


def tokens_and_targets(vocabulary: int, *shape: int) -> tuple[Tensor, Tensor]:
    return torch.randint(vocabulary, shape), torch.randint(vocabulary, shape)


def mlp(batch: int, size: int, on_gpu: bool) -> Task:
    model = nn.Sequential(nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 10))
    return Task(model, *classified(batch, (784,), 10), SGD)


def cnn(batch: int, size: int, on_gpu: bool) -> Task:
    stages = [normalised(1, 32, 3), nn.MaxPool2d(2), normalised(32, 64, 3), nn.MaxPool2d(2)]
    head = [nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Dropout(0.25), nn.Linear(128, 10)]
    return Task(nn.Sequential(*stages, *head), *classified(batch, (1, 28, 28), 10), ADAMW)


def resnet18(batch: int, size: int, on_gpu: bool) -> Task:
    model = residual_network(normalised(3, 64, 3), (2, 2, 2, 2), 1, 10)
    return Task(model, *classified(batch, (3, size, size), 10), MOMENTUM)


def resnet50(batch: int, size: int, on_gpu: bool) -> Task:
    stem = nn.Sequential(normalised(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1))
    return Task(residual_network(stem, (3, 4, 6, 3), 4, 1000), *classified(batch, (3, size, size), 1000), MOMENTUM)


def lstm(batch: int, size: int, on_gpu: bool) -> Task:
    return Task(CharLstm(512 if on_gpu else 256), *tokens_and_targets(256, size, batch), ADAMW)


def gpt(batch: int, size: int, on_gpu: bool) -> Task:
    vocabulary, width, depth = (50304, 768, 12) if on_gpu else (256, 256, 4)
    return Task(Transformer(vocabulary, size, width, depth), *tokens_and_targets(vocabulary, batch, size), ADAMW)


def vit(batch: int, size: int, on_gpu: bool) -> Task:
    return Task(wide.VisionTransformer(size, 12 if on_gpu else 3), *classified(batch, (3, size, size), 1000), ADAMW)


def bert(batch: int, size: int, on_gpu: bool) -> Task:
    mask = torch.arange(size) < torch.randint(size // 2, size + 1, (batch, 1, 1, 1))
    model = wide.Bert(30522, 768, 12, mask) if on_gpu else wide.Bert(4000, 384, 3, mask)
    return Task(model, torch.randint(4000, (batch, size)), torch.randint(9, (batch, size)), ADAMW)


def llama(batch: int, size: int, on_gpu: bool) -> Task:
    config = wide.LlamaConfig(32000, 1024, 2816, 8, 4) if on_gpu else wide.LlamaConfig(2000, 256, 704, 4, 4)
    return Task(wide.Llama(config, size), *tokens_and_targets(config.vocabulary, batch, size), ADAMW)


def decode(batch: int, size: int, on_gpu: bool) -> Task:
    config = wide.LlamaConfig(128256, 2048, 8192, 16, 4) if on_gpu else wide.LlamaConfig(49152, 576, 1536, 30, 3)
    model = wide.Decoder(config, batch, size, torch.bfloat16 if on_gpu else torch.float32)
    return Task(model, *tokens_and_targets(config.vocabulary, batch, 1), None, lambda logits, _: logits.argmax(-1))


def unet(batch: int, size: int, on_gpu: bool) -> Task:
    images, noise = torch.randn(2, batch, 3, size, size)
    return Task(wide.UNet(64 if on_gpu else 32, batch), images, noise, ADAMW, functional.mse_loss)


def mobilenet(batch: int, size: int, on_gpu: bool) -> Task:
    return Task(wide.mobilenet_v2(), *classified(batch, (3, size, size), 1000), ADAMW)


def gnn(batch: int, size: int, on_gpu: bool) -> Task:
    width = 256 if on_gpu else 64
    return Task(wide.GraphNetwork(batch * size, width), *classified(batch * size, (width,), 40), ADAMW)


class Recipe(NamedTuple):
    """With the batch and the size for each kind of device."""

    make: Callable[[int, int, bool], Task]
    on_cpu: tuple[int, int]
    on_gpu: tuple[int, int]
    is_in_bf16_on_gpu: bool = True


RECIPES = [
    Recipe(mlp, (64, 0), (1024, 0), False),
    Recipe(cnn, (128, 0), (128, 0), False),
    Recipe(resnet18, (32, 32), (256, 32)),
    Recipe(resnet50, (4, 224), (128, 224)),
    Recipe(lstm, (32, 64), (64, 128)),
    Recipe(gpt, (8, 128), (16, 1024)),
    Recipe(vit, (4, 224), (128, 224)),
    Recipe(bert, (8, 128), (32, 384)),
    Recipe(llama, (4, 256), (8, 2048)),
    Recipe(decode, (1, 1024), (1, 1024), False),
    Recipe(unet, (8, 32), (128, 64)),
    Recipe(mobilenet, (4, 224), (128, 224)),
    Recipe(gnn, (1, 10_000), (1, 170_000), False),
]
WORKLOADS = {recipe.make.__name__: recipe for recipe in RECIPES}
