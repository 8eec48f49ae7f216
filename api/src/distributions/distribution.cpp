// What all families share: shapes and checks.
#include <tenon/distributions.hpp>
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include "compile/tracer.hpp"
#include "tensor/promotion.hpp"

namespace tenon::distributions {
namespace {

Shape shape_of_draws(const Distribution& distribution, Shape shape) {
    shape.append(distribution.batch_shape());
    shape.append(distribution.event_shape());
    return shape;
}

}  // namespace

Distribution::Distribution(Family family, const DistributionOptions& options)
    : family_(family), validate_args_(options.validate_args) {}

Distribution::~Distribution() = default;

void Distribution::set_shapes(Shape batch_shape, Shape event_shape) {
    batch_shape_ = std::move(batch_shape);
    event_shape_ = std::move(event_shape);
}

Tensors Distribution::broadcast(List<TensorRef> parameters) {
    return named(family_.name, [&] {
        std::optional<Device> device;
        Shape shape;
        for (const TensorRef parameter : parameters) {
            shape = broadcast_shapes(shape, parameter->shape());
            if (!parameter->array().is_immediate() && (!device || device->is_cpu())) device = parameter->device();
        }
        const Tensor model = empty({}, {.dtype = floating_result_type(parameters), .device = device});
        Tensors results;
        for (const TensorRef parameter : parameters) {
            const Tensor own = internal::scalar_like(*parameter, model).to(model.dtype());
            if (own.device() != model.device()) fail("its parameters are on ", own.device(), " and ", model.device());
            results.push_back(own.shape() == shape ? own : own.expand(shape));
        }
        set_shapes(shape);
        return results;
    });
}

bool Distribution::validates() const {
    return validate_args_ && internal::Tracer::active() == nullptr;
}

void Distribution::require(const char* role, const Tensor& given, const char* rule, const Tensor& holds) const {
    if (!validates() || all(holds).item<bool>()) return;
    const Tensor culprit = given.detach().expand(holds.dim() < given.dim() ? given.shape() : holds.shape())[!holds][0];
    named(family_.name, [&] {
        fail(role, " must be ", rule, ", but ", given.dtype(), given.shape(), " holds ",
             culprit.dim() == 0 ? format_number(culprit.item()) : to_string(culprit));
    });
}

Tensor Distribution::sample(const Shape& sample_shape) const {
    const NoGrad no_grad;
    return named(family_.name, [&] { return draw(shape_of_draws(*this, sample_shape)); });
}

Tensor Distribution::rsample(const Shape& sample_shape) const {
    if (!family_.has_rsample) fail(family_.name, ": its draws have no gradient; use sample and log_prob");
    return named(family_.name, [&] { return draw(shape_of_draws(*this, sample_shape)); });
}

Tensor Distribution::log_prob(const Tensor& value) const {
    return named(family_.name, [&] {
        const Shape& shape = value.shape();
        const std::size_t leading = shape.size() - std::min(shape.size(), event_shape_.size());
        if (shape.part(leading, shape.size()) != event_shape_)
            fail("the value ", shape, " does not end in the event's shape ", event_shape_);
        broadcast_shapes(shape.part(0, leading), batch_shape_);  // which checks them
        if (validates()) require_support(value);
        return log_density(value);
    });
}

Tensor Distribution::stddev() const {
    return sqrt(variance());
}

}  // namespace tenon::distributions
