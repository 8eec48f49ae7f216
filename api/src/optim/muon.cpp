// Muon's rule is elementwise but for one step, which makes the direction nearly orthogonal.
#include <tenon/autocast.hpp>
#include <tenon/ops.hpp>
#include <tenon/optim/algorithms.hpp>

#include "require_range.hpp"

namespace tenon::optim {
namespace {

/// `beta * input + alpha * a @ b` of bf16 matrices. A CPU multiplies in f32, and so rounds once, as PyTorch does.
Tensor scaled_sum(double beta, const Tensor& input, double alpha, const Tensor& a, const Tensor& b) {
    const DType dtype = a.device().is_cpu() ? DType::f32 : DType::bf16;
    const Tensor product = matmul(a.to(dtype), b.to(dtype));
    return (beta * input.to(DType::f32) + alpha * product.to(DType::f32)).to(DType::bf16);
}

}  // namespace

Muon::Muon(const ParameterGroups& parameters, const MuonOptions& options)
    : Optimizer(parameters, {.name = "Muon",
                             .lr = options.lr,
                             .weight_decay = options.weight_decay,
                             .momentum = options.momentum,
                             .moments = {"momentum_buffer"},
                             .options = {{"nesterov", options.nesterov},
                                         {"ns_a", options.ns_coefficients[0]},
                                         {"ns_b", options.ns_coefficients[1]},
                                         {"ns_c", options.ns_coefficients[2]},
                                         {"eps", options.eps},
                                         {"ns_steps", static_cast<double>(options.ns_steps)},
                                         {"match_rms_adamw", options.adjust_lr_fn == MuonAdjustment::match_rms_adamw}},
                             .configure = configure}) {
    for (const Tensor& parameter : this->parameters()) {
        if (parameter.dim() != 2)
            fail("Muon: a parameter is ", parameter.shape(), "; give all but matrices to another optimizer");
    }
}

void Muon::configure(Algorithm& algorithm) {
    if (!algorithm.momentum) fail("Muon: the momentum is missing");
    internal::require_range("Muon", "eps", algorithm.options.at("eps"));
    internal::require_range("Muon", "ns_steps", algorithm.options.at("ns_steps"), 100);
}

Tensor Muon::direction(const Tensor& grad, const Tensors& moments, const Tensor& momentum) const {
    const Autocast as_written(std::nullopt);
    const Tensor wide = grad.to(moments[0].dtype()), average = lerp(wide, moments[0], momentum);
    const auto rows = static_cast<double>(grad.size(0)), columns = static_cast<double>(grad.size(1));

    Tensor x = (option("nesterov") != 0 ? lerp(wide, average, momentum) : average).to(DType::bf16);
    if (rows > columns) x = x.t();  // so that the Gram matrix is the smaller one
    x = x / clamp(norm(x), option("eps"));
    for (auto steps = static_cast<int>(option("ns_steps")); steps > 0; --steps) {
        const Tensor gram = matmul(x, x.t());
        x = scaled_sum(option("ns_a"), x, 1, scaled_sum(option("ns_b"), gram, option("ns_c"), gram, gram), x);
    }
    const double scale = option("match_rms_adamw") != 0 ? 0.2 * std::sqrt(std::max(rows, columns))
                                                        : std::sqrt(std::max(1.0, rows / columns));
    return (rows > columns ? x.t() : x).to(wide.dtype()) * scale;
}

Values Muon::update(const Element& element) const {
    const Value kept =
        element.weight_decay ? element.parameter * (1 - element.lr * *element.weight_decay) : element.parameter;
    return {kept - element.lr * element.direction,
            element.momentum * element.moments[0] + element.one_minus_momentum * element.grad};
}

}  // namespace tenon::optim
