// The collectives on tensors.
#include <tenon/distributed.hpp>
#include <tenon/ops/math.hpp>

#include <cmath>

#include "collective_ops.hpp"
#include "world.hpp"

namespace tenon::distributed {
namespace {

using internal::world;

/// On the CPU the kernel makes sure that all ranks are in the same call. A device's kernel cannot wait to find out, so
/// the hosts meet first.
Arrays run(const Op& op, const Array& input, const Attributes& attributes, const std::string& call) {
    if (const Device device = input.device(); !device.is_cpu()) {
        internal::connect(device);
        internal::meet(text_of(call, " on ", device.kind()));
    }
    return apply(op, {input}, attributes.with({"call", call.c_str()}));
}

/// `what` describes the op with its attributes.
Tensor exchange(const Op& op, const Tensor& input, const Attributes& attributes, const std::string& what) {
    if (traits_of(input.dtype()).since > 0)  // which the kernels of collectives are not shown
        return exchange(op, input.to(compute_type(input.dtype())), attributes, what).to(input.dtype());
    const Tensor elements = input.detach().contiguous();
    if (!world().is_launched) return elements.clone();
    const std::string call = text_of(what, " of ", elements.array().layout());
    if (elements.numel() > 0) return Tensor(run(op, elements.array(), attributes, call)[0]);
    // Other ranks may have elements, and then all have to hear of it.
    run(internal::barrier_op, Array::empty(Layout::contiguous(DType::u8, {}), input.device()), {}, call);
    return Tensor(Array::empty(op.shape_rule({{elements}, attributes, {}})[0], input.device()));
}

}  // namespace

Tensor all_reduce(const Tensor& input, ReduceOp reduction) {
    return named("all_reduce", [&] {
        const char* kind = reduction == ReduceOp::min ? "min" : reduction == ReduceOp::max ? "max" : "sum";
        // Sums have the dtypes that `sum` gives, and a mean must not overflow 16 bits on its way.
        const bool adds = reduction == ReduceOp::sum || reduction == ReduceOp::mean;
        if (!adds && input.dtype() == DType::u64)  // with the top bit flipped, they are ordered as i64s are
            return (all_reduce(input.to(DType::i64) ^ INT64_MIN, reduction) ^ INT64_MIN).to(DType::u64);
        const DType wide = is_floating(input.dtype()) ? compute_type(input.dtype()) : DType::i64;
        Tensor result = exchange(internal::all_reduce_op, adds ? input.detach().to(wide) : input, {{"reduction", kind}},
                                 text_of("all_reduce (", kind, ")"));
        if (reduction == ReduceOp::mean) result = result / world().size;
        if (!adds && is_floating(input.dtype())) {
            // MPI and NCCL drop a NaN, or keep it only from some ranks.
            result = where(all_reduce(isnan(input), ReduceOp::max), NAN, result);
        }
        return is_floating(input.dtype()) ? result.to(input.dtype()) : result;
    });
}

Tensor broadcast(const Tensor& input, int root) {
    return named("broadcast", [&] {
        if (root < 0 || root >= world().size) fail("there is no rank ", root, " in a world of ", world().size);
        return exchange(internal::broadcast_op, input, {{"root", root}}, text_of("broadcast from rank ", root));
    });
}

Tensor all_gather(const Tensor& input) {
    return named("all_gather", [&] {
        const Tensor result = exchange(internal::all_gather_op, input, {{"world_size", world().size}}, "all_gather");
        return world().is_launched ? result : result.unsqueeze(0);
    });
}

void barrier() {
    if (world().is_launched)
        run(internal::barrier_op, Array::empty(Layout::contiguous(DType::u8, {}), current_device()), {}, "barrier");
    synchronize();
}

}  // namespace tenon::distributed
