#include "bad_indices.hpp"

namespace tenon::internal {
namespace {

/// Goes through the axes from `axis` on, and through a broadcast one only once.
bool is_any_outside(const IndexRange& range, const std::int64_t* values, const Layout& layout, std::int64_t axis) {
    while (axis < layout.rank() && (layout.strides()[axis] == 0 || layout.shape()[axis] == 1)) ++axis;
    if (axis == layout.rank()) return (*values < range.first || *values >= range.stop) && *values != range.ignored;

    std::int64_t next = axis + 1;
    while (next < layout.rank() && (layout.strides()[next] == 0 || layout.shape()[next] == 1)) ++next;
    const std::int64_t size = layout.shape()[axis], stride = layout.strides()[axis];
    const bool is_last = next == layout.rank();
    for (std::int64_t at = 0; at < size; ++at) {
        const std::int64_t* value = values + at * stride;
        if (is_last && *value >= range.first && *value < range.stop) continue;
        if (is_any_outside(range, value, layout, next)) return true;
    }
    return false;
}

}  // namespace

bool has_known_bad_index(const Op& op, const Signature& signature) {
    if (op.index_range == nullptr) return false;
    const IndexRange range = op.index_range(signature);
    if (!signature.has_input(range.input)) return false;
    const Array& indices = *signature.inputs[range.input];
    const Storage* storage = indices.storage().get();
    if (storage == nullptr || !storage->device().is_cpu() || indices.dtype() != DType::i64 || indices.numel() == 0 ||
        storage->is_placeholder() || storage->is_claimed_against(Storage::Access::read, std::nullopt)) {
        return false;
    }
    const std::byte* start = static_cast<const std::byte*>(storage->own_buffer()) + indices.offset();
    return is_any_outside(range, reinterpret_cast<const std::int64_t*>(start), indices.layout(), 0);
}

}  // namespace tenon::internal
