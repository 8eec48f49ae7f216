#!/usr/bin/env python3
"""Rewrites tests/samples/onnx/ with small models, and tests/samples/onnx_results/ with what PyTorch or ONNX Runtime gives.

It needs PyTorch, `onnx`, `onnxscript`, `onnxruntime` and `safetensors`.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

SAMPLES = Path(__file__).resolve().parents[2] / "tests/samples"


def write_results(name: str, tensors: dict[str, Tensor]) -> None:
    save_file({key: value.contiguous() for key, value in tensors.items()}, SAMPLES / f"onnx_results/{name}.safetensors")


def write_module(name: str, module: nn.Module, example: Tensor, other: Tensor, axes: list[int], **options: Any) -> None:
    """Exports at one size, and stores the output, the gradients and the statistics at another."""
    path = SAMPLES / f"onnx/{name}.onnx"
    if options["dynamo"]:
        options["dynamic_shapes"] = ({axis: torch.export.Dim.AUTO for axis in axes},)
    else:
        options |= {"dynamic_axes": {"x": axes}, "do_constant_folding": False}
    torch.onnx.export(module, (example,), path, input_names=["x"], external_data=False, **options)
    model = onnx.load(path)
    model.graph.ClearField("value_info")
    for part in [model, model.graph, *model.graph.node, *model.graph.input, *model.graph.initializer]:
        part.ClearField("metadata_props")  # which name source files
    onnx.save(model, path)
    output = module(other)
    output.sin().sum().backward()
    tensors = {"input.x": other, "output.0": output.detach()}
    tensors |= {f"grad.{key}": value.grad for key, value in module.named_parameters()}
    write_results(name, tensors | {f"after.{key}": value for key, value in module.named_buffers() if "running" in key})


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(9, 8)
        self.norm = nn.LayerNorm(8)
        self.projection = nn.Linear(8, 24)
        self.output = nn.Linear(8, 3)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.norm(self.words(ids))
        query, key, value = self.projection(x).view(*ids.shape, 3, 2, 4).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(query, key, value, (ids != 0)[:, None, None])
        return self.output(nn.functional.gelu(x + mixed.transpose(1, 2).flatten(2)))


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.LSTM(2, 3, bidirectional=True)
        self.second = nn.GRU(6, 2)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x)[0])[0]


def write_modules() -> None:
    convolutions = nn.Sequential(
        *[nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU6(), nn.MaxPool2d(3, 2, ceil_mode=True)],
        *[nn.ConvTranspose2d(4, 4, 2, 2, groups=2), nn.BatchNorm2d(4), nn.SiLU(), nn.Upsample(scale_factor=2)],
        *[nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 1)],
    )
    images = torch.randn(2, 2, 6, 6), torch.randn(3, 2, 9, 8)
    training = torch.onnx.TrainingMode.TRAINING
    write_module("convolutions", convolutions, *images, [0, 2, 3], dynamo=False, training=training, opset_version=15)
    ids = torch.randint(1, 9, (2, 3)), torch.tensor([[3, 1, 4, 1, 5], [8, 2, 6, 0, 0], [7, 0, 0, 0, 0]])
    write_module("encoder", Encoder().eval(), *ids, [0, 1], dynamo=False, opset_version=14)
    write_module("encoder_by_dynamo", Encoder().eval(), *ids, [0, 1], dynamo=True, opset_version=23, optimize=False)
    steps = torch.randn(2, 1, 2), torch.randn(4, 3, 2)
    write_module("recurrent", Recurrent().eval(), *steps, [0, 1], dynamo=False, opset_version=11)


# Each has the input x, of shape [2, 2, 3, 4].
GRAPHS = {
    "control": """<ir_version: 9, opset_import: ["": 18, "own": 1]>
        main (float[n, 2, 3, 4] x) => (float[?] grown, float[?] sums, float[?, ?, ?, ?] y, float[?, 2, 3, 4] z)
            <float[0] nothing = {}, int64[1] flat = {-1}, float limit = {90}, float[4] weight = {1, 2, 3, 4}, bool yes = {1}> {
            grown, sums = Loop("", yes, nothing) <body = body (int64 turn, bool goes, float[?] last) => (bool more, float[?] next, float sum) {
                row = Reshape(x, flat)
                next = Concat<axis = 0>(last, row)
                sum = ReduceL1<keepdims = 0>(next)
                more = Less(sum, limit)
            }>
            start = ReduceMax<keepdims = 0>(x)
            total, y = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [2], scan_input_directions = [1],
                body = body (float last, float[?, ?, ?] part) => (float next, float[?, ?, ?] scaled) {
                    mean = ReduceMean<keepdims = 0>(part)
                    next = Add(last, mean)
                    scaled = own.Leaky<slope = 0.5>(part, weight)
                }>
            is_large = Greater(total, limit)
            z = If(is_large) <then_branch = a () => (float[?, 2, 3, 4] same) { same = Identity(x) },
                else_branch = b () => (float[?, 2, 3, 4] joined) {
                    parts = SplitToSequence(x)
                    other = own.Leaky(x, weight)
                    more_parts = SequenceInsert(parts, other)
                    joined = ConcatFromSequence<axis = 0>(more_parts)
                }>
        }
        <domain: "own", opset_import: ["": 18]>
        Leaky <slope: float = 0.25> (a, b) => (c) { product = Mul(a, b)  c = LeakyRelu<alpha: float = @slope>(product) }
        """,
    "quantized": """<ir_version: 9, opset_import: ["": 13]>
        main (float[2, 2, 3, 4] x) => (int32[?, ?, ?, ?] sums, float[?, ?, ?, ?] y, uint8[?, ?, ?, ?] z)
            <int8[4, 2] matrix = {1, -7, 50, 3, -60, 9, 2, 0}, int8[2] offsets = {1, -2}, int8[2, 2, 1, 1] filters = {5, -3, 2, 60},
             float[2] scales = {0.5, 0.02}, int8[2] zeros = {0, 0}, float step = {0.1}, uint8 middle = {128}> {
            bytes, scale, zero = DynamicQuantizeLinear(x)
            sums = MatMulInteger(bytes, matrix, zero, offsets)
            rounded = QuantizeLinear(x, step, middle)
            restored = DequantizeLinear(rounded, step, middle)
            weight = DequantizeLinear<axis = 0>(filters, scales, zeros)
            y = Conv(restored, weight)
            z = QLinearConv(bytes, scale, zero, filters, scales, zeros, step, middle)
        }""",
    "opset_9": """<ir_version: 4, opset_import: ["": 9]>
        main (float[2, 2, 3, 4] x) => (float[?] a, float[?] b, float[?] c, float[?] d, float[?] e, float[?] f, float[?] g)
            <float[4] scales = {1, 1, 2, 1.5}> {
            a = Softmax<axis = 2>(x)
            b = Pad<pads = [0, 0, 1, 2, 0, 0, 2, 1], mode = "reflect">(x)
            c = Slice<starts = [1, -3], ends = [9223372036854775807, -1], axes = [2, 3]>(x)
            d = Upsample<mode = "linear">(x, scales)
            e = Clip<min = -0.5>(x)
            f = AveragePool<kernel_shape = [2, 3], strides = [2, 2], auto_pad = "SAME_LOWER">(x)
            g, places = TopK<k = 2, axis = 2>(x)
        }""",
    "indexing": """<ir_version: 9, opset_import: ["": 19]>
        main (float[2, 2, 3, 4] x) => (float[?] a, float[?] b, float[?] c, float[?] d, float[?] e, int64[?] f, float[?] g, float[?] h)
            <int64[2] starts = {-1, 5}, int64[2] ends = {-9223372036854775807, 0}, int64[2] axes = {2, 3}, int64[2] steps = {-1, -2},
             int64[2, 2] tuples = {1, -1, 0, 1}, int64[2] sizes = {5, 3}, int64 last = {-1}> {
            a = Slice(x, starts, ends, axes, steps)
            b = GatherND(x, tuples)
            c = ScatterND<reduction = "mul">(x, tuples, b)
            d = Resize<mode = "cubic", axes = [2, 3], antialias = 1>(x, "", "", sizes)
            e, f = MaxPool<kernel_shape = [2, 2], pads = [1, 0, 0, 1]>(x)
            g = CumSum<reverse = 1, exclusive = 1>(x, last)
            h = Gather<axis = 3>(x, tuples)
        }""",
}


def write_graphs() -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for name, text in GRAPHS.items():
        model = onnx.parser.parse_model(text)
        for output in model.graph.output:
            output.type.tensor_type.ClearField("shape")
        onnx.save(model, SAMPLES / f"onnx/{name}.onnx")
        x = torch.randn(2, 2, 3, 4)
        outputs = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x.numpy()})
        write_results(
            name, {"input.x": x} | {f"output.{at}": torch.tensor(np.array(y)) for at, y in enumerate(outputs)}
        )


def main() -> None:
    for folder in ["onnx", "onnx_results"]:
        (SAMPLES / folder).mkdir(exist_ok=True)
    torch.manual_seed(0)
    write_modules()
    write_graphs()


if __name__ == "__main__":
    main()
