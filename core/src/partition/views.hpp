// Strided views spelled as ops. These ops exist only in portable graphs, and no kernel is asked for them.
#pragma once

#include "portable_graph.hpp"

namespace tenon::internal {

extern const Op reshape_view, permute_view, slice_view, broadcast_view, concat_view;

/// Axis i of the result is `axes[i]` of the array.
Array permuted(const Array& array, const Axes& axes);

// These add no node where it would change nothing.

ValueId add_permute(PortableGraph& graph, ValueId value, const Axes& axes);
ValueId add_broadcast(PortableGraph& graph, ValueId value, const Array& repeated);

/// The value of `view`, which repeats no element, from that of `whole`. It is `no_value` if views cannot express that.
ValueId add_view(PortableGraph& graph, ValueId whole, const Array& view);

/// `no_value` unless the pieces, in that order along one axis, make an array without gaps.
ValueId add_concat(PortableGraph& graph, const std::vector<ValueId>& pieces);

}  // namespace tenon::internal
