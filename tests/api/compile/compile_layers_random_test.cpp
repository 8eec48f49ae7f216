// Random stacks of layers at odd sizes, with their gradients: compiled equals eager, call after call, in poisoned
// memory.
#include <tenon/core/observer.hpp>
#include <tenon/ops/quantized.hpp>

#include <random>
#include <set>

#include "testing.hpp"

namespace tenon::test {
namespace {

TENON_SUITE_ON_EACH_BACKEND(RandomLayers);

/// One program's sizes and parameters. The value is an image that some layers see as a sequence of its pixels.
class Stack {
public:
    explicit Stack(unsigned seed) : random_(seed) {}

    std::int64_t pick(std::initializer_list<std::int64_t> choices) {
        return choices.begin()[random_() % choices.size()];
    }
    bool maybe() { return pick({0, 1}) != 0; }

    Tensor weight(const Shape& shape, std::int64_t fan_in = 1) {
        return parameters.emplace_back((randn(shape) / std::sqrt(fan_in)).requires_grad_());
    }

    Tensor dense(std::int64_t outputs) { return weight({outputs, channels}, channels); }
    Shape shape() const { return {batch, channels, height, width}; }
    std::int64_t length() const { return height * width; }

private:
    std::mt19937 random_;

public:
    const std::int64_t batch = pick({1, 3, 5}), channels = pick({24, 48, 72});
    const std::int64_t height = pick({5, 7, 9}), width = pick({5, 7, 11});
    Tensors parameters;
};

using Layer = std::function<Tensor(const Tensor&)>;

Layer on_sequence(const Layer& layer) {
    return [layer](const Tensor& x) { return layer(x.flatten(2).transpose(1, 2)).transpose(1, 2).reshape(x.shape()); };
}

/// Brings a layer's result back to the size of its input.
Layer resized(Stack& s, const Layer& layer) {
    const InterpolationMode mode = s.maybe() ? InterpolationMode::nearest : InterpolationMode::bilinear;
    return [=](const Tensor& x) { return interpolate(layer(x), {.size = x.shape().part(2, 4), .mode = mode}); };
}

Layer attention(Stack& s, const AttentionOptions& options) {
    return on_sequence([options, projection = s.dense(3 * s.channels)](const Tensor& x) {
        const Tensors parts =
            unbind(linear(x, projection).view({x.size(0), x.size(1), 3, 3, -1}).permute({2, 0, 3, 1, 4}));
        return scaled_dot_product_attention(parts[0], parts[1], parts[2], options).transpose(1, 2).flatten(2);
    });
}

Layer recurrent(Stack& s, std::int64_t gates, const Tensor& lengths) {
    const Tensors weights{s.dense(gates * s.channels), s.dense(gates * s.channels), s.weight(gates * s.channels),
                          s.weight(gates * s.channels)};
    const RecurrentFuncOptions options{.batch_first = true, .lengths = lengths};
    return on_sequence([=](const Tensor& x) {
        return gates == 4 ? lstm(x, {}, weights, options).output : gru(x, {}, weights, options).output;
    });
}

Layer (*const makers[])(Stack&) = {
    [](Stack& s) { return attention(s, {.is_causal = s.maybe()}); },
    [](Stack& s) {
        return attention(s, {.attn_mask = arange(s.length()) < s.length() - 3, .dropout_p = s.maybe() ? 0.2 : 0});
    },
    [](Stack& s) { return recurrent(s, s.pick({3, 4}), {}); },
    [](Stack& s) { return recurrent(s, s.pick({3, 4}), randint(1, s.length(), s.batch)); },
    [](Stack& s) {
        return on_sequence(
            [w = s.dense(s.channels), b = s.weight(s.channels)](const Tensor& x) { return gelu(linear(x, w, b)); });
    },
    [](Stack& s) -> Layer {
        const std::int64_t size = s.pick({1, 3, 5}), groups = s.pick({1, 3, s.channels}), inputs = s.channels / groups;
        return [=, w = s.weight({s.channels, inputs, size, size}, inputs * size * size), b = s.weight(s.channels)](
                   const Tensor& x) { return silu(conv2d(x, w, b, {.padding = size / 2, .groups = groups})); };
    },
    [](Stack& s) {
        return resized(s, [w = s.weight({s.channels, s.channels, 3, 3}, 4 * s.channels)](const Tensor& x) {
            return conv_transpose2d(x, w, {}, {.stride = 2});
        });
    },
    [](Stack& s) -> Layer {
        return [w = s.weight({s.height, 1, s.channels, 3, 3, s.channels}, 9 * s.channels)](const Tensor& x) {
            return local_share_conv2d(x, w, {}, {.padding = 1});
        };
    },
    [](Stack& s) {
        return resized(s, [w = s.weight(s.channels), b = s.weight(s.channels)](const Tensor& x) {
            return max_pool2d(relu(batch_norm(x, {}, {}, {.weight = w, .bias = b, .training = true})), 2);
        });
    },
    [](Stack& s) { return resized(s, [](const Tensor& x) { return avg_pool2d(x, 3, {.stride = 2, .padding = 1}); }); },
    [](Stack& s) {
        return resized(
            s, [](const Tensor& x) { return adaptive_avg_pool2d(max_pool2d_with_indices(x, 1).values, {3, 2}); });
    },
    [](Stack& s) -> Layer {
        return [w = s.weight(s.channels), b = s.weight(s.channels)](const Tensor& x) {
            return silu(group_norm(x, 3, {.weight = w, .bias = b}));
        };
    },
    [](Stack& s) {
        return on_sequence([w = s.weight(s.channels), is_rms = s.maybe()](const Tensor& x) {
            return dropout(is_rms ? rms_norm(x, x.size(2), {.weight = w}) : layer_norm(x, x.size(2), {.weight = w}),
                           0.1);
        });
    },
    [](Stack& s) {
        return on_sequence([w = s.dense(s.channels)](const Tensor& x) {
            return cumsum(softmax(linear(x, w), -1), 1) + cumprod(sigmoid(x), 2);
        });
    },
    [](Stack& s) -> Layer {
        return [w = s.weight({3, 3}, 100)](const Tensor& x) {
            const Autocast in_f32(std::nullopt);
            const Tensor a = matmul(w, w.t()) + diag(floats({1, 2, 4}));
            const Tensor factors = linalg::solve(a, linalg::cholesky(a)) + linalg::qr(a).Q;
            const Tensor gain = mean(factors) + linalg::det(a / 2) - linalg::eigvalsh(a)[0] / linalg::svdvals(a)[1];
            return fft::irfft(fft::multiply(fft::rfft(x), fft::complex(gain.expand(x.size(3) / 2 + 1), 0.25)),
                              {.n = x.size(3)});
        };
    },
    [](Stack& s) {
        return on_sequence([table = s.weight({13, s.channels}), words = randint(0, 13, s.length()),
                            keys = rand(s.length())](const Tensor& x) {
            const Tensor order = sort(keys).indices.view({1, -1, 1}).expand(x.shape());
            const Tensor chosen = index_select(x, 1, topk(keys, 3).indices).mean(1, true);
            const Tensor bins = bucketize(cummax(keys, 0).values * keys, floats({0.2, 0.5}));
            const Tensor tops = scatter_reduce(zeros(3), 0, bins, keys, ScatterReduction::amax);
            const Tensor bag = embedding_bag(words.unsqueeze(0), table);
            const Tensor bytes = words.to(DType::u8).unsqueeze(0), zero = bytes.slice(1, 0, 1);
            const Tensor square(apply(*find_op("integer_matmul"), {bytes, bytes.t(), zero, zero})[0]);
            return scatter(x, 1, order, tanh(x)) * embedding(words, table) + chosen * mean(tops) + bag + square / 1e4;
        });
    },
    [](Stack& s) {
        return on_sequence([weight = quantize(randn({s.channels, s.channels}) / 8, Quantization::int8),
                            is_chosen = remainder(arange(s.length()), 3) == 0](const Tensor& x) {
            const Tensor chosen = index_select(x, 1, nonzero(is_chosen).flatten()).mean(1, true);
            return x * quantized_linear(chosen, weight) + mean(unique_consecutive(is_chosen).to(DType::f32));
        });
    },
    [](Stack& s) -> Layer {
        return
            [grid = s.weight({s.batch, s.height, s.width, 2}, 3), boxes = floats({{0, 0.5, 1, 4, 6}, {0, -2, 0, 3, 2}}),
             ratio = s.pick({0, 2}), labels = randint(0, s.channels, 2)](const Tensor& x) {
                const Tensor warped = grid_sample(x.to(DType::f32), grid);
                const Tensor bins = roi_align(x, boxes, 2, {.sampling_ratio = ratio}).mean({2, 3});
                const Tensor folded = fold(unfold(triu(x), 2), x.shape().part(2, 4), 2);
                return warped + folded / 4 + nll_loss(logcumsumexp(bins, 1), labels) / 8;
            };
    },
};

/// A stack whose first layer the seed names, with a new input for each call. Gives the output and all gradients.
class Program {
public:
    explicit Program(unsigned seed) : stack_(seed) {
        for (const std::size_t at :
             {std::size_t{seed}, std::hash<std::string>()(std::to_string(seed)), std::size_t{7} * seed / 2 + 4})
            layers_.push_back(makers[at % std::size(makers)](stack_));
    }

    void change_input() const { input_.copy_(randn(input_.shape())); }

    Tensors operator()(bool in_bf16) const {
        Tensor x = input_ * gain_, loss;
        {
            const Autocast autocast(in_bf16 ? std::optional(DType::bf16) : std::nullopt);
            for (const Layer& layer : layers_) x = x + layer(x);
            loss = cross_entropy(x.permute({0, 2, 3, 1}).flatten(0, 2), labels_);
        }
        Tensors results = grad({loss}, stack_.parameters);
        results.push_back(x.detach());
        return results;
    }

private:
    Stack stack_;
    std::vector<Layer> layers_;
    Tensor input_ = empty(stack_.shape()).channels_last();
    Tensor gain_ = stack_.weight({stack_.channels, 1, 1});
    Tensor labels_ = randint(0, stack_.channels, stack_.batch* stack_.length());
};

class OpsSeen : public Observer {
public:
    void run(const Op& op, const Call&, const KernelInfo&, const std::function<void()>& launch) override {
        names.insert(op.name);
        launch();
    }

    std::set<std::string> names;
};

/// Compiled results may be twice as far from eager f32 ones as eager results in their own precision are.
void expect_compiled_as_eager(unsigned seed, bool in_bf16, OpsSeen& seen) {
    const Program program(seed);
    const auto compiled = compile([&] { return program(in_bf16); });
    for (int call = 0; call < 4; ++call) {
        program.change_input();
        const auto run = [&](const auto& function, Observer* observer) {
            const ObserverScope scope(observer);
            manual_seed(call);
            return function();
        };
        const Tensors exact = run([&] { return program(false); }, nullptr);
        const Tensors eager = run([&] { return program(in_bf16); }, call == 3 ? &seen : nullptr);
        const Tensors results = run(compiled, nullptr);
        for (std::size_t at = 0; at < exact.size(); ++at) {
            const double slack = (in_bf16 ? 2e-2 : 1e-3) * norm(exact[at]).item() + 1e-6;
            ASSERT_LE(norm(results[at] - exact[at]).item(), 2 * norm(eager[at] - exact[at]).item() + slack)
                << "seed " << seed << ", call " << call << ", result " << at << "\n"
                << compiled.plan();
        }
    }
}

TEST_P(RandomLayers, CompiledEqualsEagerInPoisonedMemory) {
    if (GetParam() == std::string("cpu_reference")) GTEST_SKIP() << "it has no kernels for layers";
    const std::size_t rounds = current_device().is_cpu() ? 6 : 2;
    OpsSeen seen;
    set_memory_poisoning_enabled(true);
    testing::internal::CaptureStderr();
    for (unsigned seed = 0; seed < rounds * std::size(makers); ++seed)
        EXPECT_NO_THROW(expect_compiled_as_eager(seed, seed / std::size(makers) % 2 == 0, seen));
    EXPECT_EQ(testing::internal::GetCapturedStderr(), "") << "a graph was not captured, or a kernel was dropped";
    set_memory_poisoning_enabled(false);

    const std::set<std::string> only_compiled{"map_each", "map_reduce", "region", "pack_weight", "packed_layer"};
    const std::vector<PluginInfo> plugins = current_plugins();
    for (const KernelInfo& kernel : plugins[0].kernels) {
        if (only_compiled.contains(kernel.op)) continue;
        EXPECT_TRUE(seen.names.contains(kernel.op)) << "no layer here reaches " << kernel.op;
    }
}

TEST_P(RandomLayers, PoisonFillsNewMemory) {
    set_memory_poisoning_enabled(true);
    const auto unwritten = compile([] { return empty(5) + 1; });
    const Tensor all = cat({empty(5), unwritten(), unwritten()});
    set_memory_poisoning_enabled(false);
    EXPECT_TRUE(isnan(all).all().item<bool>());
}

}  // namespace
}  // namespace tenon::test
