// Traced functions give on OpenVINO what they give on the reference, in as few kernels as expected.
#include <tenon/tenon.hpp>

#include <cmath>
#include <cstdio>

namespace {

using namespace tenon;

struct Case {
    const char* name;
    Shape shape;
    /// The parts, and the ops that are left to the CPU.
    std::size_t kernel_count;
    std::function<Tensor(const Tensor&)> function;
};

Tensor attend(const Tensor& x, const AttentionOptions& options) {
    const Tensor heads = x.reshape({2, 5, 2, 4}).transpose(1, 2);
    return scaled_dot_product_attention(heads, heads * 0.5, sin(heads), options).transpose(1, 2).reshape({2, 5, 8});
}

std::vector<Case> make_cases() {
    const Tensor filters = randn({6, 4, 3, 3}), grouped = randn({6, 2, 3, 3}), bias = randn(6);
    const Tensor weight = randn({8, 8}), scale = randn(8);
    const Tensor picks = randint(0, 8, {3, 8}), rows = tensor({-1, 0, 2});
    const Tensor allowed = tril(ones({5, 5}), -1) > 0, added = randn({2, 1, 1, 5});  // the first query sees no key
    return {
        {"convolution",
         {2, 4, 9, 8},
         1,
         [=](const Tensor& x) { return relu(conv2d(x, filters, bias, {.stride = 2, .padding = 1})); }},
        {"groups",
         {2, 4, 9, 8},
         1,
         [=](const Tensor& x) { return silu(conv2d(x, grouped, {}, {.dilation = 2, .groups = 2})).flatten(1); }},
        {"pooling",
         {2, 4, 10, 9},
         1,
         [=](const Tensor& x) {
             const Tensor y = max_pool2d(conv2d(x, filters), 3, {.stride = 2, .padding = 1, .ceil_mode = true});
             return avg_pool2d(y, 2, {.padding = 1, .count_include_pad = false}) + y.mean({2, 3}, true);
         }},
        {"norms",
         {3, 8},
         1,
         [=](const Tensor& x) {
             return rms_norm(layer_norm(gelu(linear(x, weight, scale)), 8, {.weight = scale, .bias = scale}), 8);
         }},
        {"views",
         {3, 8},
         1,
         [=](const Tensor& x) {
             const Tensor y = matmul(x, weight);
             return log_softmax(cat({y.slice(1, 2, 6), where(y > 0, y, exp(y))}, 1).t(), 0) + amax(y);
         }},
        {"gathers",
         {3, 8},
         1,
         [=](const Tensor& x) { return gather(matmul(x, weight), 1, picks) + take_along_dim(x, picks, 1); }},
        {"rows", {3, 8}, 1, [=](const Tensor& x) { return matmul(x, weight)[rows]; }},
        {"causal", {2, 5, 8}, 1, [](const Tensor& x) { return attend(x, {.is_causal = true}); }},
        {"bool mask", {2, 5, 8}, 1, [=](const Tensor& x) { return attend(x, {.attn_mask = allowed}); }},
        {"added mask", {2, 5, 8}, 1, [=](const Tensor& x) { return attend(x, {.attn_mask = added}); }},
        {"unclaimed", {3, 8}, 3, [=](const Tensor& x) { return matmul(cumsum(matmul(x, weight), 1), weight); }},
    };
}

bool passes(const Case& test) {
    const auto traced = trace(test.function, randn(test.shape));
    bool is_right = traced.stats().kernels == test.kernel_count;
    for (int call = 0; call < 2; ++call) {
        const Tensor x = randn(test.shape), actual = traced(x);
        const BackendScope reference("cpu_reference");
        is_right &= allclose(actual, test.function(x), {.rtol = 1e-4, .atol = 1e-4});
    }
    is_right &= traced.plan().find("openvino/default") != std::string::npos;
    if (!is_right) std::printf("%s is wrong:\n%s", test.name, traced.plan().c_str());
    return is_right;
}

/// Whether a function that was traced on zeros fails on `x` with that message.
bool refuses(const std::function<Tensor(const Tensor&)>& function, const Tensor& x, const std::string& message) {
    try {
        trace(function, zeros_like(x))(x);
    } catch (const Error& error) {
        if (std::string_view(error.what()).ends_with(message + " (openvino)")) return true;
    }
    std::printf("it did not say: %s\n", message.c_str());
    return false;
}

}  // namespace

int main() {
    set_default_backend("openvino");
    manual_seed(0);
    const NoGrad no_grad;
    bool is_right = true;
    for (const Case& test : make_cases()) is_right &= passes(test);

    const Tensor table = randn({4, 4});
    is_right &= refuses([&](const Tensor& ids) { return matmul(embedding(ids, table), table); },
                        full(2, std::int64_t{1} << 32), "out of range for an axis of size 4");
    is_right &= refuses([&](const Tensor& x) { return relu(matmul(x, table)); }, full({1, 4}, NAN),
                        "which OpenVINO would turn into a number");
    return is_right ? 0 : 1;
}
