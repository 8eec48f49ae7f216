// The sizes of an axis for which an exported graph does what its function does.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "size.hpp"

namespace tenon::onnx {

struct SizeRange {
    std::int64_t least = 1;
    std::optional<std::int64_t> most = {};
};

/// What becomes of the graph at one size. The function itself may refuse that.
enum class Verdict { holds, differs, refused };

/// Goes outwards from the sizes that the graph was made from. What departs from them, such as the bound of a slice,
/// departs for good, so bisection finds the place. Only the smallest sizes are each tried.
SizeRange find_range(const Size& sampled, const std::function<Verdict(std::int64_t)>& check);

}  // namespace tenon::onnx
