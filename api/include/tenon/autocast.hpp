// Mixed precision: products in 16 bits, with f32 weights, gradients and losses.
#pragma once

#include <tenon/plugin/dtype.hpp>

#include <optional>

#pragma GCC visibility push(default)
namespace tenon {

/// While it lives, this thread's matmul, linear and convolution convert f32 operands to `dtype`, bf16 or f16, and the
/// ops that need range or precision convert 16-bit operands to f32. `std::nullopt` turns that off again for a block.
class Autocast {
public:
    [[nodiscard]] explicit Autocast(std::optional<DType> dtype = DType::bf16);
    ~Autocast();
    Autocast(const Autocast&) = delete;
    Autocast& operator=(const Autocast&) = delete;

    /// The dtype in force on this thread, if any.
    static std::optional<DType> current();

private:
    std::optional<DType> previous_;
};

}  // namespace tenon
#pragma GCC visibility pop
