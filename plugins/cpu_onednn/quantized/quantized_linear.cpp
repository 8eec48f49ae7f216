// How threads share a product with a quantised weight. For a row or two, each rounds x for itself and takes a run of
// the weight's rows. For more, they round x together, and then share blocks of its rows times panels of the weight.
#include "quantized_linear.hpp"

#include "quantized_products.hpp"

namespace tenon::onednn {
namespace {

using namespace plugin;

enum Input { x_in, codes_in, scales_in };

constexpr std::int64_t most_rows_for_dots = 2;

class QuantizedPlan : public Plan {
public:
    QuantizedPlan(const Problem& problem, const QuantizedKernels& kernels)
        : kernels_(kernels),
          product_{problem.input(x_in).dtype, problem.input(codes_in).dtype == DType::u8,
                   problem.input(scales_in).shape[1], problem.input(x_in).strides[0], problem.output(0).strides[0]},
          rows_(problem.output(0).shape[0]),
          columns_(problem.output(0).shape[1]),
          // Weights come from memory, which is several times slower than the cache.
          threads_(threads_for(4.0 * static_cast<double>(rows_ * columns_ * product_.groups * group_size),
                               problem.thread_count())),
          tile_rows_(rows_ > most_rows_for_dots ? QuantizedKernels::panel_tile_rows : 1),
          level_bytes_(round_up(rows_, tile_rows_) * product_.groups * group_size * 2),
          rounded_bytes_(level_bytes_ + round_up(level_bytes_ / 16, 64) + 128) {}

    std::size_t workspace_size() const override {
        return rounded_bytes_ * (rows_ <= most_rows_for_dots ? threads_ : 1);
    }

    void run(const Launch& launch) const override {
        QuantizedProduct product = product_;
        product.x = launch.input(x_in);
        product.codes = launch.input<std::uint8_t>(codes_in);
        product.scales = launch.input<BFloat16>(scales_in);
        product.y = launch.output(0);
        if (rows_ > most_rows_for_dots) return multiply_by_panels(product, rounded(launch, 0));
        parallel(threads_, [&](int part) {
            kernels_.round(product, {0, rows_}, rounded(launch, part));
            kernels_.multiply_dots(product, rounded(launch, part), {0, rows_}, share(columns_, part, threads_, 16));
        });
    }

private:
    RoundedRows rounded(const Launch& launch, int part) const {
        std::byte* start = launch.workspace() + part * rounded_bytes_;
        return {reinterpret_cast<std::int16_t*>(start), reinterpret_cast<float*>(start + level_bytes_), tile_rows_};
    }

    void multiply_by_panels(const QuantizedProduct& product, RoundedRows x) const {
        const int rounders = threads_for(static_cast<double>(4 * level_bytes_), threads_);
        parallel(rounders, [&](int part) { kernels_.round(product, share(rows_, part, rounders, tile_rows_), x); });
        const std::int64_t width = kernels_.panel_columns, panels = divide_up(columns_, width);
        const std::int64_t blocks = divide_up(rows_, QuantizedKernels::panel_rows);
        parallel(threads_, [&](int part) {
            const Range tasks = share(blocks * panels, part, threads_);
            for (std::int64_t task = tasks.begin; task < tasks.end; ++task) {
                const std::int64_t column = task % panels * width;
                kernels_.multiply_panel(product, x, share(rows_, task / panels, blocks, tile_rows_),
                                        {column, std::min(column + width, columns_)});
            }
        });
    }

    QuantizedKernels kernels_;
    QuantizedProduct product_;
    std::int64_t rows_;
    std::int64_t columns_;
    int threads_;
    std::int64_t tile_rows_;
    std::int64_t level_bytes_;
    std::int64_t rounded_bytes_;
};

}  // namespace

std::unique_ptr<Plan> prepare_quantized_linear(const Problem& problem) {
    const std::optional<QuantizedKernels> kernels = quantized_kernels();
    const TensorInfo y = problem.output(0);
    if (!kernels || problem.input(x_in).strides[1] != 1 || (y.shape[1] > 1 && y.strides[1] != 1) ||
        !problem.input(codes_in).is_contiguous() || !problem.input(scales_in).is_contiguous())
        return nullptr;
    return std::make_unique<QuantizedPlan>(problem, *kernels);
}

}  // namespace tenon::onednn
