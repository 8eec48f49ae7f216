#include "overlap.hpp"

#include <tenon/core/error.hpp>

#include "backends/device_state.hpp"

namespace tenon::internal {
namespace {

/// The bytes that an operand reaches. Where handles are addresses all buffers share one space, because a borrowed
/// buffer may lie inside another.
struct Span {
    std::uintptr_t space;
    std::uintptr_t start;
    std::uintptr_t stop;
    std::size_t operand;
};

Span span_of(const Array& array, std::size_t operand, bool has_addresses) {
    const Storage* storage = array.storage().get();
    // A placeholder is a space of its own, named by its address.
    const auto buffer = reinterpret_cast<std::uintptr_t>(storage->is_placeholder() ? storage : storage->own_buffer());
    has_addresses &= !storage->is_placeholder();
    const std::uintptr_t start = array.offset() + (has_addresses ? buffer : 0);
    return {has_addresses ? 0 : buffer, start, start + array.layout().extent_bytes(), operand};
}

bool holds_memory(ArrayRef operand) {
    return operand && operand->storage() && operand->numel() > 0;
}

}  // namespace

Overlaps find_overlaps(const Op& op, const Signature& signature) {
    Overlaps result;
    result.aliases.resize(signature.destinations.size(), -1);

    // Sorted, so that an optimizer's hundreds of destinations need no quadratic search.
    SmallVector<Span, 6> written;
    bool has_addresses = false;
    for (std::size_t at = 0; at < signature.destinations.size(); ++at) {
        if (!holds_memory(signature.destinations[at])) continue;
        has_addresses = signature.destinations[at]->device().state().has_addresses();
        written.push_back(span_of(*signature.destinations[at], at, has_addresses));
    }
    const auto starts_before = [](const Span& a, const Span& b) {
        return a.space != b.space ? a.space < b.space : a.start < b.start;
    };
    std::sort(written.begin(), written.end(), starts_before);
    SmallVector<std::uintptr_t, 6> furthest;  // the largest stop so far within a space
    for (std::size_t at = 0; at < written.size(); ++at) {
        const bool continues = at > 0 && written[at - 1].space == written[at].space;
        if (continues && written[at - 1].start == written[at].start) fail("two results are written to the same memory");
        furthest.push_back(continues ? std::max(furthest.back(), written[at].stop) : written[at].stop);
    }

    for (std::size_t input = 0; input < signature.inputs.size(); ++input) {
        if (!holds_memory(signature.inputs[input])) continue;
        const Array& array = *signature.inputs[input];
        const Span read = span_of(array, input, has_addresses);
        const Span end{read.space, read.stop, read.stop, input};
        std::size_t at = std::lower_bound(written.begin(), written.end(), end, starts_before) - written.begin();
        while (at-- > 0 && written[at].space == read.space && furthest[at] > read.start) {
            if (written[at].stop <= read.start) continue;
            const std::size_t output = written[at].operand;
            const Array& destination = *signature.destinations[output];
            const bool is_exact = written[at].start == read.start && destination.dtype() == array.dtype() &&
                                  destination.layout().addresses_like(array.layout());
            if (!is_exact || op.may_alias == nullptr || !op.may_alias(signature, output, input)) {
                result.unsafe_inputs.push_back(input);
                break;
            }
            if (result.aliases[output] < 0) result.aliases[output] = static_cast<int>(input);
        }
    }
    return result;
}

}  // namespace tenon::internal
