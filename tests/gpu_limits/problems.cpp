#include "problems.hpp"

#include <tenon/tenon.hpp>

#include "check/evaluate.hpp"
#include "workloads.hpp"

namespace tenon::gpu_limits {
namespace {

void run_table(std::vector<std::string>& errors) {
    using namespace check;
    // A device that holds no values counts no flags, so no sample gets this far.
    apply(*find_op("nonzero"), {empty({300, 70'000}, {.dtype = DType::boolean})}, {{"count", 1000}});
    for (const Row& row : table()) {
        const int samples = row.is(layer) ? 120 : row.is(heavy) ? 36 : 12;
        for (int number = 0; number < samples; ++number) {
            Sampler sampler({.op = row.name, .number = number, .may_be_large = row.is(heavy)});
            row.sample(sampler);
            Case call = std::exchange(sampler.call(), {});
            call.guarded = false;
            for (const bool tf32 : {false, true}) {
                if (tf32 && !row.is(heavy)) continue;  // these have no products
                call.tf32 = tf32;
                const Outcome outcome = run_on_backend(call, &sampler);
                // Some ops and draws check their arguments' values, which a device may not have.
                if (outcome.error && !call.raises && !row.is(seeded) && !row.is(checks_values))
                    errors.push_back(text_of(row.name, " ", number, ": ", *outcome.error));
            }
        }
    }
}

/// Layers of one dtype, forward and backward.
class Layers {
public:
    explicit Layers(DType dtype) : dtype_(dtype) {}

    void run_products() const {
        constexpr std::int64_t sizes[] = {1, 10, 64, 333, 512, 784, 1024, 4096, 50'304};
        for (const std::int64_t rows : sizes) {
            for (const std::int64_t inputs : {3, 64, 784, 4096}) {
                for (const std::int64_t outputs : sizes)
                    differentiate(linear(leaf({rows, inputs}), leaf({outputs, inputs}), leaf(outputs)));
            }
        }
        differentiate(matmul(leaf({70'000, 16, 64}), leaf({70'000, 64, 16})));
        differentiate(matmul(leaf({1 << 20, 64}), leaf({64, 4096})));
    }

    void run_convolutions() const {
        struct Case {
            Shape x, weight;
            std::int64_t stride = 1;
        };
        const Case cases[] = {{{128, 3, 224, 224}, {64, 3, 7, 7}, 2}, {{128, 4, 64, 64}, {128, 4, 8, 8}},
                              {{128, 1, 28, 28}, {32, 1, 3, 3}},      {{64, 3, 224, 224}, {768, 3, 16, 16}, 16},
                              {{128, 64, 56, 56}, {64, 64, 3, 3}},    {{128, 256, 28, 28}, {512, 256, 3, 3}, 2},
                              {{128, 2048, 7, 7}, {512, 2048, 1, 1}}, {{128, 96, 56, 56}, {96, 1, 7, 7}},
                              {{32, 256, 56, 56}, {256, 8, 3, 3}},    {{4, 33, 500, 500}, {17, 33, 5, 5}},
                              {{16, 80, 3000}, {384, 80, 3}},         {{2, 32, 64, 64, 64}, {64, 32, 3, 3, 3}},
                              {{70'000, 8, 4, 4}, {24, 8, 3, 3}}};
        for (const auto& [x, weight, stride] : cases) {
            const auto convolve = x.size() == 3 ? conv1d : x.size() == 4 ? conv2d : conv3d;
            const ConvFuncOptions options{.stride = stride, .padding = weight[2] / 2, .groups = x[1] / weight[1]};
            differentiate(convolve(leaf(x), leaf(weight), leaf(weight[0]), options));
        }
        differentiate(local_share_conv2d(leaf({64, 64, 32, 32}), leaf({4, 4, 64, 3, 3, 64}), {}, {.padding = 1}));
    }

    void run_norms() const {
        for (const Shape& shape : {Shape{128, 64, 112, 112}, {128, 2048, 7, 7}, {16, 6, 300, 300}, {4, 70'000, 2, 2}}) {
            const auto normalise = [](const Tensor& x) { return batch_norm(x, {}, {}, {.training = true}); };
            differentiate(normalise(leaf(shape)));
            differentiate(group_norm(leaf(shape), 2));
            run_compiled(shape, [&](const Tensor& x) { return relu(normalise(x)); });
            run_compiled(shape, [&](const Tensor& x) { return max_pool2d(relu(normalise(x)), 2); });
        }
        for (const std::int64_t length : {96, 768, 4096, 8191, 8192, 16'384}) {
            const auto normalise = [&](const Tensor& x) { return layer_norm(x, length, {leaf(length), leaf(length)}); };
            differentiate(normalise(leaf({16'384, length})));
            differentiate(rms_norm(leaf({16'384, length}), length));
            run_compiled({16'384, length}, [&](const Tensor& x) { return gelu(layer_norm(x + 1, length)); });
        }
    }

    void run_sequences() const {
        for (const std::int64_t hidden : {24, 256, 330, 512, 1024}) {
            const auto parameters = [&](std::int64_t gates) {
                return Tensors{leaf({gates * hidden, 64}), leaf({gates * hidden, hidden}), leaf(gates * hidden),
                               leaf(gates * hidden)};
            };
            differentiate(lstm(leaf({2, 64, 64}), {}, parameters(4)).output);
            differentiate(gru(leaf({2, 700, 64}), {}, parameters(3)).output);
        }
        const Tensor heads = leaf({16, 12, 1024, 64});
        differentiate(scaled_dot_product_attention(heads, heads, heads, {.is_causal = true}));
        differentiate(
            scaled_dot_product_attention(heads, heads, heads, {.attn_mask = leaf({12, 1024, 1024}), .dropout_p = 0.1}));
        for (const std::int64_t classes : {1000, 50'304, 256'000}) {
            const Tensor targets = empty(4096, {.dtype = DType::i64});
            differentiate(softmax(leaf({4096, classes}), 1));
            run_compiled({4096, classes}, [&](const Tensor& x) { return cross_entropy(x, targets); });
        }
    }

private:
    Tensor leaf(const Shape& shape) const { return empty(shape, {.dtype = dtype_}).requires_grad_(); }

    static void differentiate(const Tensor& result) { result.backward(empty_like(result)); }

    void run_compiled(const Shape& shape, const std::function<Tensor(const Tensor&)>& layer) const {
        const auto both_ways = compile([&](const Tensor& input) {
            const Tensor x = input.detach().requires_grad_();
            const Tensor y = layer(x);
            return Tensors{y.detach(), grad({y}, {x}, {.grad_outputs = {y.detach()}})[0]};
        });
        both_ways(empty(shape, {.dtype = dtype_}).channels_last());
    }

    DType dtype_;
};

void run_layers(DType dtype) {
    const Layers layers(dtype);
    layers.run_products();
    layers.run_convolutions();
    layers.run_norms();
    layers.run_sequences();
}

void run_workloads(bool in_f32) {
    for (const std::string& name : tools::workload_names()) {
        for (const bool compiles : {false, true})
            tools::make_workload(name, {.compiles = compiles, .in_f32 = in_f32}).step();
    }
}

}  // namespace

std::vector<std::string> run_problems(const std::string& backend) {
    const BackendScope scope(backend);
    set_tuning_enabled(false);  // so that a region that is accepted is used
    std::vector<std::string> errors;
    run_table(errors);

    set_tf32_allowed(false);
    for (const DType dtype : {DType::f32, DType::f64, DType::bf16, DType::f16}) run_layers(dtype);
    run_workloads(false);
    set_tf32_allowed(true);
    run_layers(DType::f32);
    run_workloads(true);
    return errors;
}

}  // namespace tenon::gpu_limits
