// Random tensors. A seed gives the same draws on every backend, though not PyTorch's.
#pragma once

#include <tenon/tensor.hpp>

namespace tenon::internal {
struct GeneratorState;
}  // namespace tenon::internal

#pragma GCC visibility push(default)
namespace tenon {

/// A seed and the number of draws made with it, where a draw fills one tensor. Threads may share one.
class Generator {
public:
    struct State {
        std::uint64_t seed = 0;
        std::uint64_t counter = 0;
    };

    explicit Generator(std::uint64_t seed = 0);
    Generator(const Generator&) = delete;
    Generator& operator=(const Generator&) = delete;

    void manual_seed(std::uint64_t seed) { set_state({seed, 0}); }
    State state() const;
    void set_state(State state);

    /// The seed and counter for one draw, after which the counter moves on.
    State next();

    /// For Tenon's own use.
    const std::shared_ptr<internal::GeneratorState>& internal_state() const { return data_; }

private:
    std::shared_ptr<internal::GeneratorState> data_;
};

/// The generator of every draw that names none. Until it is seeded it differs from run to run, unless
/// TENON_DETERMINISTIC is set.
Generator& default_generator();

/// Seeds the default generator.
void manual_seed(std::uint64_t seed);

/// TensorOptions, with the source of randomness.
struct RandomOptions {
    std::optional<DType> dtype = {};
    std::optional<Device> device = {};
    bool requires_grad = false;
    Generator* generator = nullptr;
};

/// Uniform in [0, 1).
Tensor rand(const Shape& shape, const RandomOptions& options = {});
Tensor rand_like(const Tensor& model, const RandomOptions& options = {});

/// Standard normal.
Tensor randn(const Shape& shape, const RandomOptions& options = {});
Tensor randn_like(const Tensor& model, const RandomOptions& options = {});

/// Uniform between `low` and `high`, and normal about `mean`.
Tensor uniform(double low, double high, const Shape& shape, const RandomOptions& options = {});
Tensor normal(double mean, double deviation, const Shape& shape, const RandomOptions& options = {});

/// Integers in [low, high); i64 by default.
Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape, const RandomOptions& options = {});

/// A permutation of 0 to n - 1; i64 by default.
Tensor randperm(std::int64_t n, const RandomOptions& options = {});

/// Ones with the given probabilities and zeros otherwise. One outside [0, 1] is an error. On a GPU or under
/// `compile()` that comes later, as for a bad index, and as an "integer division by zero".
Tensor bernoulli(const Tensor& probabilities, Generator* generator = nullptr);

/// Options of `multinomial`.
struct MultinomialOptions {
    bool replacement = false;
    Generator* generator = nullptr;
};

/// Draws indices from each row of `weights`, `[n]` or `[rows, n]`. It waits for the device, to check the weights.
Tensor multinomial(const Tensor& weights, std::int64_t num_samples, const MultinomialOptions& options = {});

/// Zeroes each element with probability `p`, and scales the others by 1 / (1 - p).
Tensor dropout(const Tensor& input, double p = 0.5, bool training = true);

}  // namespace tenon
#pragma GCC visibility pop
