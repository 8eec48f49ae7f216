#include <bit>

#include "planning/geometry.hpp"
#include "planning/planners.hpp"

namespace tenon::cuda_custom {

std::optional<Recipe> plan_quantized_linear(const Problem& problem, const Gpu&) {
    // For more rows, it pays to make the weight for the tensor cores.
    constexpr i64 most_rows = 8;
    const TensorInfo x = problem.input(0), codes = problem.input(1), y = problem.output(0);
    const i64 rows = x.shape[0], columns = y.shape[1];
    const bool is_aligned = x.alignment >= 16 && codes.alignment >= 16 && (rows == 1 || x.strides[0] % 8 == 0);
    const bool is_dense =
        x.strides[1] == 1 && codes.is_contiguous() && problem.input(2).is_contiguous() && y.is_contiguous();
    if (rows > most_rows || !is_aligned || !is_dense || x.shape[1] > INT32_MAX) return std::nullopt;

    Source source = Addressing(true).source("quantized_product.cu").type("Element", x.dtype);
    source.constant("rows", static_cast<i64>(std::bit_ceil(static_cast<u64>(rows))))
        .flag("is_int4", codes.dtype == DType::u8);
    const QuantizedProduct product{static_cast<u64>(rows), static_cast<u64>(columns), static_cast<u64>(x.shape[1]),
                                   static_cast<u64>(x.strides[0])};
    Recipe recipe;
    recipe.launch(source, "quantized_product", blocks_for(32 * ceil_divide(columns, quantized_columns)),
                  first_operands(4), product);
    return recipe;
}

}  // namespace tenon::cuda_custom
