#include "tracer.hpp"

#include <tenon/core/base_ops.hpp>
#include <tenon/core/error.hpp>

#include "dispatch/apply.hpp"

namespace tenon::internal {

void forbid_while_tracing(const char* what) {
    if (Tracer::active() != nullptr)
        fail(what, " is not possible in a traced function; do that outside it, or use compile()");
}

Tracer::~Tracer() {
    for (const auto& [weak, number] : numbers_) {
        const std::shared_ptr<Storage> storage = weak.lock();
        if (storage && storage->is_placeholder()) storage->mark_lost();
    }
}

Array Tracer::add_argument(LayoutPtr layout, Device device) {
    Array array(Storage::placeholder(device, layout->extent_bytes()), layout);
    graph.buffers[number_of(stand_in_for(array))].kind = GraphBuffer::Kind::input;
    return array;
}

Array Tracer::stand_in_for(const Array& array) {
    const std::shared_ptr<Storage>& storage = array.storage();
    if (!storage) return array;
    const auto [entry, is_new] = numbers_.try_emplace(storage, graph.buffers.size());
    if (is_new) {
        if (device_.value_or(array.device()) != array.device())
            fail("a traced function works on one device, but this one uses ", *device_, " and ", array.device());
        device_ = array.device();
        if (storage->is_claimed_against(Storage::Access::read, std::nullopt))
            storage->make_ready(Storage::Access::read);
        const bool is_made = storage->is_placeholder() || storage->bytes() == 0;
        graph.add_buffer(array.device(), storage->bytes(),
                         is_made ? GraphBuffer::Kind::temporary : GraphBuffer::Kind::input);
        // It may be a local variable's, which no replay will find, or a buffer that the program means to refill.
        if (storage->is_borrowed() && storage->number() > first_storage_)
            fail(
                "a traced function cannot borrow memory itself. For values that change, call from_blob outside it and "
                "capture or pass the tensor; for fixed ones, use tensor()");
        // Its address decides its alignment.
        if (storage->is_borrowed() && alignment_of(Array(storage, array.layout_ptr())) < 16)
            fail(
                "a traced function captures borrowed memory that is not aligned to 16 bytes; align it, or pass it as "
                "an argument");
        captured.push_back({is_made ? nullptr : storage});
    }
    return {graph.buffers[entry->second].stand_in, array.layout_ptr(), array.offset()};
}

Array Tracer::add_result(const Array& array) {
    Array result = stand_in_for(array);
    if (!result.storage()) return result;
    if (graph.buffer_of(result).kind == GraphBuffer::Kind::input)
        return add_result(base::copy_as(array, Layout::ordered_like(array.dtype(), array.shape(), array.layout())));
    graph.buffers[number_of(result)].kind = GraphBuffer::Kind::output;
    return result;
}

void Tracer::require_no_survivors() const {
    for (const auto& [weak, number] : numbers_) {
        const std::shared_ptr<Storage> storage = weak.lock();
        if (!storage || !storage->is_placeholder()) continue;
        fail(
            "trace: the function leaves a new tensor outside itself, as in a captured variable or a parameter's "
            "gradient, and a replay could not. Return it, write it into an existing tensor, end with zero_grad(), or "
            "use compile()");
    }
}

Arrays Tracer::add_op(const Op& op, const Signature& signature) {
    if (op.is_collective) forbid_while_tracing("a collective");
    const Dispatch how = Dispatch::on(backend_for(signature));
    const Overlaps overlaps = signature.destinations.empty() ? Overlaps() : find_overlaps(op, signature);
    if (!overlaps.unsafe_inputs.empty()) return apply_to_copies(op, signature, overlaps);

    GraphNode node{&op, signature.attributes};
    for (const ArrayRef input : signature.inputs) node.inputs.push_back(input ? stand_in_for(*input) : Array());
    Arrays outputs =
        outputs_for(op, signature, output_layouts(op, signature, how, overlaps.aliases), how.backend->device());
    for (const Array& output : outputs) node.outputs.push_back(stand_in_for(output));
    if (dispatch.value_or(how) != how) forbid_while_tracing("changing the backend or a setting");
    dispatch = how;
    graph.nodes.push_back(std::move(node));
    return outputs;
}

bool Tracer::add_upload(const Array& target, const void* source) {
    base::copy(constant_like(target, source), target);  // which may go on to be changed in place
    return true;
}

void Tracer::before_host_access(const Storage& /*storage*/, Storage::Access /*access*/) {
    forbid_while_tracing("reading a tensor's values, or moving it to another device,");
}

}  // namespace tenon::internal
