// cuda_custom against cpu_reference, at sizes that reach its vectorised, tiled and split paths.
#include <tenon/core/settings.hpp>
#include <tenon/ops/quantized.hpp>
#include <tenon/pointwise.hpp>

#include "cuda_custom/on_gpu.hpp"

namespace tenon {
namespace {

class CudaCustomKernels : public OnCudaCustom {};
INSTANTIATE_TEST_SUITE_P(On, CudaCustomKernels, testing::Values("cuda_custom"),
                         [](const auto& info) { return info.param; });

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr DType floating[] = {DType::f32, DType::f64, DType::bf16};

double tolerance_of(DType dtype) {
    return dtype == DType::f64 ? 1e-11 : dtype == DType::f32 ? 2e-5 : 2e-2;
}

/// `function(x)`, and its gradient with respect to x when `weights` is that of the result.
Tensors with_gradient(const Tensor& x, const Tensor& weights, const std::function<Tensor(const Tensor&)>& function) {
    const Tensor leaf = x.detach().requires_grad_();
    const Tensor result = function(leaf);
    return {result, grad(result, leaf, {.grad_outputs = {weights}})};
}

TEST_P(CudaCustomKernels, MapsEveryLayout) {
    for (const DType dtype : {DType::f32, DType::f64, DType::f16, DType::u8}) {
        expect_matches({whole({192, 160}, dtype), whole({160, 192}, dtype), whole({40'007}, dtype)},
                       [](const Tensors& in) {
                           const Tensor &a = in[0], &b = in[1], &flat = in[2];
                           return Tensors{a + a,
                                          flat * 3,
                                          flat.slice(0, 1) + flat.slice(0, 0, -1),
                                          flat.slice(0, 0, {}, 2) + 1,
                                          a + a.select(0, 1),
                                          a * a.slice(1, 3, 4),
                                          a + b.t(),
                                          b.t().contiguous(),
                                          a < 1,
                                          a.to(DType::i64),
                                          cat({a, a.slice(1, 0, 32)}, 1),
                                          cat({a.slice(1, 0, 7), a}, 1)};
                       });
    }
}

TEST_P(CudaCustomKernels, TransposesShapesThatFillNoTile) {
    for (const Shape& shape : {Shape{161, 131}, Shape{6003, 148}, Shape{129, 16'400}, Shape{3, 135, 77}}) {
        expect_matches({whole(shape), whole(shape, DType::u8)}, [](const Tensors& in) {
            return Tensors{in[0].transpose(-1, -2).contiguous(), in[1].transpose(-1, -2).contiguous()};
        });
    }
}

TEST_P(CudaCustomKernels, MapsImagesAndDeepShapes) {
    expect_matches({whole({6, 64, 7, 7}), whole({64, 1, 1}), whole(Shape::filled(10, 3))}, [](const Tensors& in) {
        const Tensor images = in[0].channels_last();
        return Tensors{images * in[1], images.contiguous(), in[0] + images,
                       in[2] + in[2].permute({9, 7, 5, 3, 1, 0, 2, 4, 6, 8})};
    });
}

TEST_P(CudaCustomKernels, DrawsTheReferencesRandomNumbers) {
    expect_matches({ones({8, 32, 10, 10})}, [](const Tensors& in) {
        manual_seed(7);
        return Tensors{
            rand({30'001}), rand({30'001}, {.dtype = DType::f64}), randint(0, 1000, {20'000}), arange(20'001),
            dropout(in[0]), dropout(in[0].channels_last())};
    });
}

TEST_P(CudaCustomKernels, UpdatesManyTensorsAtOnce) {
    Tensors tensors;
    for (int index = 0; index < 130; ++index)
        tensors.push_back(whole({2 + index * 37}, index % 9 == 0 ? DType::f64 : DType::f32));
    expect_matches(tensors, [](const Tensors& in) {
        const auto update = [](Value x, Value scale, Value shift) { return x * scale + shift; };
        const Attributes& program = expression::formula_of<decltype(update), 3>.program(DType::f32).attributes;
        const Tensor scale = full({}, 3);
        const Array shift = Array::immediate(0.5);
        Tensors results;
        for (const Tensor& each : in) results.push_back(each.clone().slice(0, results.size() % 2));
        std::vector<ArrayRef> inputs;
        for (const Tensor& each : results) inputs.insert(inputs.end(), {each, scale, shift});
        const std::vector<ArrayRef> outputs(results.begin(), results.end());
        apply(*find_op("map_each"), inputs, program.with({"count", in.size()}), outputs);
        return results;
    });
}

TEST_P(CudaCustomKernels, ReducesAlongAndAcrossLines) {
    const std::pair<Shape, Axes> cases[] = {{{200'000}, 0},         {{100'003}, 0},   {{3, 40'000}, 1}, {{3000, 16}, 1},
                                            {{20'000, 16}, 0},      {{30'001, 5}, 0}, {{1024, 96}, 0},  {{7, 4096}, 0},
                                            {{50, 6, 800}, {0, 2}}, {{5, 300, 32}, 1}};
    for (const DType dtype : {DType::f32, DType::f64, DType::bf16, DType::u8}) {
        for (const auto& [shape, axes] : cases) {
            expect_matches({whole(shape, dtype, dtype == DType::bf16 ? 3 : 50)}, [&axes = axes](const Tensors& in) {
                return Tensors{sum(in[0], axes), amin(in[0], axes), argmax(in[0], axes)};
            });
        }
    }
}

TEST_P(CudaCustomKernels, ReducesTheEndsOfLinesThatFillNoLoad) {
    for (const Shape& shape : {Shape{1, 100'000}, Shape{900, 32}}) {
        const Tensor x = whole(shape, DType::f16);
        x.select(1, -2).fill_(9);
        expect_matches({x}, [](const Tensors& in) {
            const Tensor shortened = in[0].slice(1, 0, -1);
            return Tensors{sum(shortened, 1), argmax(shortened, 1), sum(shortened.to(DType::f64), 1)};
        });
    }
}

TEST_P(CudaCustomKernels, FindsTheFirstNanOfASplitLine) {
    const Tensor x = whole({400, 300});
    x.set({399, 2}, not_a_number);
    x.set({3, 250}, not_a_number);
    expect_matches(
        {x}, [](const Tensors& in) { return Tensors{argmin(in[0]), argmin(in[0].t()), amax(in[0]), amax(in[0], 0)}; });
}

TEST_P(CudaCustomKernels, MultipliesWithEveryTiling) {
    const Shape sizes[] = {{1800, 19, 1810}, {500, 70, 450},  {3000, 45, 10},
                           {10, 45, 3000},   {33, 20'001, 9}, {130, 2100, 140}};
    for (const DType dtype : {DType::f32, DType::i64}) {
        for (const Shape& size : sizes) {
            expect_matches({whole({size[0], size[1]}, dtype), whole({size[2], size[1]}, dtype)}, [](const Tensors& in) {
                return Tensors{matmul(in[0], in[1].t()), matmul(in[0].t().contiguous().t(), in[1].t().contiguous())};
            });
        }
    }
    for (const DType dtype : floating) {
        for (const Shape& size : {sizes[1], sizes[4]}) {
            const Tensors inputs{whole({size[0], size[1]}, dtype), whole({size[2], size[1]}, dtype),
                                 whole({size[2]}, dtype)};
            expect_matches(
                inputs, [](const Tensors& in) { return Tensors{linear(in[0], in[1], in[2])}; }, tolerance_of(dtype));
        }
    }
    expect_matches({whole({3, 1, 20, 1500}), whole({4, 1500, 17})},
                   [](const Tensors& in) { return Tensors{matmul(in[0], in[1])}; });
}

TEST_P(CudaCustomKernels, GathersAndScattersRowsAndElements) {
    const Tensors inputs{whole({90, 64}), randint(0, 90, {700}), randint(0, 64, {90, 300}), whole({700, 64}),
                         whole({90, 300})};
    for (const bool is_deterministic : {true, false}) {
        set_deterministic(is_deterministic);
        expect_matches(inputs, [](const Tensors& in) {
            const Tensor rows = in[1].unsqueeze(1).expand({700, 64});
            return Tensors{index_select(in[0], 0, in[1]),      gather(in[0], 1, in[2]),
                           scatter_add(in[0], 0, rows, in[3]), scatter_add(in[0], 1, in[2], in[4]),
                           scatter(in[0], 0, rows, in[3]),     scatter(in[0], 1, in[2], in[4])};
        });
    }
}

TEST_P(CudaCustomKernels, ScansAndSortsLongLines) {
    for (const DType dtype : {DType::f32, DType::i64}) {
        for (const auto& [shape, axis] : {std::pair<Shape, int>{{70'001}, 0}, {{300, 129}, 1}, {{9000, 40}, 0}}) {
            expect_matches({whole(shape, dtype, 100)}, [axis = axis](const Tensors& in) {
                const ValuesAndIndices sorted = sort(in[0], axis, axis == 1);
                return Tensors{cumsum(in[0], axis), sorted.values, sorted.indices};
            });
        }
    }
}

TEST_P(CudaCustomKernels, SortKeepsTheSignsOfZerosInLinesOfManyTiles) {
    for (const DType dtype : {DType::f32, DType::f64, DType::f16}) {
        const Tensor x = where(rand({2, 140'001}) < 0.01, not_a_number,
                               whole({2, 140'001}, dtype, 900) * whole({140'001}, dtype, 1));
        expect_matches({x.to(dtype)}, [](const Tensors& in) {
            const ValuesAndIndices sorted = sort(in[0], 1, true);
            return Tensors{sorted.values, sorted.indices, 1 / sorted.values < 0};
        });
    }
}

TEST_P(CudaCustomKernels, NonzeroSpansManyTiles) {
    for (const Shape& shape : {Shape{301, 999}, Shape{7, 11, 1013}}) {
        expect_matches({rand(shape) < 0.4},
                       [](const Tensors& in) { return Tensors{nonzero(in[0]), nonzero(in[0].flatten().slice(0, 3))}; });
    }
}

TEST_P(CudaCustomKernels, AddsRowsInSortedOrderWhereTheyOutgrowTheCache) {
    const Tensor places = where(rand(40'003) < 0.3, 17, randint(0, 20'000, 40'003));
    expect_matches({whole({20'000, 256}), places, whole({40'003, 256})},
                   [](const Tensors& in) { return Tensors{index_add(in[0], 0, in[1], in[2])}; });
}

TEST_P(CudaCustomKernels, DecodesQuantisedWeights) {
    for (const Quantization format : {Quantization::int8, Quantization::int4}) {
        const QuantizedMatrix weight = quantize(randn({67, 1120}), format);
        for (const std::int64_t rows : {1, 7}) {
            const auto product = [&](const Tensors& in) {
                const Device device = in[0].device();
                return Tensors{quantized_linear(in[0], {weight.codes.to(device), weight.scales.to(device)})};
            };
            expect_matches({randn({rows, 1120})}, product, tolerance_of(DType::f32));
        }
    }
}

TEST_P(CudaCustomKernels, StreamsWeightsThroughTheTensorCoresForAFewRows) {
    // Rows, depth and columns: edges on all sides, two groups of rows, more blocks than are resident, and a split
    // depth.
    for (const Shape& size : {Shape{1, 584, 67}, Shape{13, 2312, 64}, Shape{2, 256, 9001}, Shape{3, 40'000, 70}}) {
        for (const DType dtype : {DType::bf16, DType::f16}) {
            // In 16 bits the reference would round the product before it adds the bias.
            const auto layer = [&](const Tensors& in) {
                const DType own = in[0].device().is_cpu() ? DType::f32 : dtype;
                return Tensors{linear(in[0].to(own), in[1].to(own), in[2].to(own)).to(dtype)};
            };
            expect_matches(
                {whole({size[0], size[1]}, dtype, 1), whole({size[2], size[1]}, dtype), whole(size[2], dtype)}, layer);
        }
    }
}

TEST_P(CudaCustomKernels, DecodesEveryCodeForTheTensorCores) {
    const Tensor codes = randint(0, 256, {37, 1120}).to(DType::u8);
    for (const Tensor& typed : {codes.slice(1, 0, 560).contiguous(), (codes.to(DType::i32) - 128).to(DType::i8)}) {
        // Scales that are powers of two leave nothing to round.
        const Tensor scales = exp2(whole({37, 35}, DType::f32, 2)).to(DType::bf16);
        for (const std::int64_t rows : {1, 11, 32}) {
            expect_matches({whole({rows, 1120}, DType::bf16, 1), typed, scales},
                           [](const Tensors& in) { return Tensors{quantized_linear(in[0], {in[1], in[2]})}; });
        }
    }
}

TEST_P(CudaCustomKernels, SoftmaxSplitsFewLongRows) {
    const Tensor logits = randn({2, 100'000});
    logits.select(0, 1).slice(0, 0, 60'000).fill_(-infinity);
    const auto computation = [](const Tensors& in) {
        return with_gradient(in[0], in[1], [](const Tensor& x) { return softmax(x, 1); });
    };
    expect_matches({logits, randn(logits.shape())}, computation, tolerance_of(DType::f32));
}

TEST_P(CudaCustomKernels, SoftmaxAndCrossEntropyTakeWideAndNarrowRows) {
    for (const DType dtype : floating) {
        for (const Shape& shape : {Shape{1024, 10}, Shape{128, 10}, Shape{40, 1000}, Shape{3, 9001}}) {
            const Tensor logits = (randn(shape) * 3).to(dtype);
            logits.set({1, 0}, -infinity);
            const Tensor targets = randint(1, shape[1], {shape[0]});
            targets.set({2}, -100);
            const auto computation = [](const Tensors& in) {
                Tensors results = with_gradient(in[0], in[1], [](const Tensor& x) { return softmax(x, 1); });
                for (const Tensors& more :
                     {with_gradient(in[0], in[1], [](const Tensor& x) { return log_softmax(x, 0); }),
                      with_gradient(in[0], in[3], [&](const Tensor& x) { return cross_entropy(x, in[2]); })}) {
                    results.insert(results.end(), more.begin(), more.end());
                }
                results.push_back(cross_entropy(in[0], in[2], {.reduction = Reduction::none}));
                return results;
            };
            expect_matches({logits, randn(shape).to(dtype), targets, full({}, 2).to(dtype)}, computation,
                           tolerance_of(dtype));
        }
    }
}

Tensors batch_norm_step(const Tensors& in) {
    const Tensors leaves{in[0].channels_last().detach().requires_grad_(), in[2].detach().requires_grad_(),
                         in[3].detach().requires_grad_()};
    const Tensor mean = zeros_like(in[2]);
    const Tensor variance = ones_like(in[2]);
    const Tensor y = batch_norm(leaves[0], mean, variance, {.weight = leaves[1], .bias = leaves[2], .training = true});
    Tensors results = grad({y}, leaves, {.grad_outputs = {in[1].channels_last()}});
    results.insert(results.end(), {y, mean, variance});
    return results;
}

TEST_P(CudaCustomKernels, BatchNormTakesAnyChannelCount) {
    for (const DType dtype : floating) {
        for (const Shape& shape : {Shape{33, 8, 28, 28}, Shape{40, 3, 30, 31}, Shape{5, 264, 4, 3}}) {
            const TensorOptions wide{.dtype = compute_type(dtype)};
            const Tensors inputs{(randn(shape) + 2).to(dtype), randn(shape).to(dtype), linspace(1, 2, shape[1], wide),
                                 linspace(-1, 1, shape[1], wide)};
            expect_matches(inputs, batch_norm_step, tolerance_of(dtype));
        }
    }
}

TEST_P(CudaCustomKernels, BatchNormKeepsTheVarianceOfALargeMean) {
    const Tensor x = (randn({200, 4, 15, 15}) + 30'000).channels_last();
    const auto variance_of = [](const Tensors& in) {
        const Tensor variance = ones({4}, {.dtype = in[0].dtype()});
        batch_norm(in[0], zeros_like(variance), variance, {.training = true, .momentum = 1});
        return Tensors{variance};
    };
    expect_matches({x}, variance_of, 1e-5);
}

TEST_P(CudaCustomKernels, PoolsWithOverlapsTiesAndNan) {
    const std::function<Tensor(const Tensor&)> poolings[] = {
        [](const Tensor& x) { return max_pool2d(x, 2); },
        [](const Tensor& x) { return max_pool2d(x, 3, {.stride = 2, .padding = 1, .ceil_mode = true}); },
        [](const Tensor& x) { return max_pool2d(x, {2, 3}, {.stride = 1, .dilation = 2}); },
        [](const Tensor& x) { return avg_pool2d(x, 3, {.stride = 2, .padding = 1, .ceil_mode = true}); },
        [](const Tensor& x) { return avg_pool2d(x, 3, {.stride = 1, .padding = 1, .count_include_pad = false}); }};
    for (const DType dtype : floating) {
        const Tensor x = whole({3, 16, 12, 11}, dtype, 2).channels_last();
        x.set({1, 5, 4, 4}, not_a_number);
        for (const auto& pool : poolings) {
            const auto computation = [&](const Tensors& in) { return with_gradient(in[0], in[1], pool); };
            expect_matches({x, whole(pool(x).shape(), dtype).channels_last()}, computation, tolerance_of(dtype));
        }
    }
}

}  // namespace
}  // namespace tenon
