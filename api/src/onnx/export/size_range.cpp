#include "size_range.hpp"

namespace tenon::onnx {
namespace {

constexpr std::int64_t small = 8, huge = 1 << 20;

/// The last size that holds on the way from `good` to `far`, in multiples of `unit`, if some size there differs.
std::optional<std::int64_t> last_good(std::int64_t good, std::int64_t far, std::int64_t unit,
                                      const std::function<Verdict(std::int64_t)>& check) {
    bool differs = false;
    for (std::int64_t size = far; size != good; size = good + (far - good) / unit / 2 * unit) {
        const Verdict verdict = check(size);
        differs |= verdict == Verdict::differs;
        (verdict == Verdict::holds ? good : far) = size;
    }
    return differs ? std::optional(good) : std::nullopt;
}

}  // namespace

SizeRange find_range(const Size& sampled, const std::function<Verdict(std::int64_t)>& check) {
    const auto [least, most] = std::ranges::minmax(sampled.each);
    const std::int64_t unit =
        std::accumulate(sampled.each.begin(), sampled.each.end(), most, std::gcd<std::int64_t, std::int64_t>);
    SizeRange range{.most = last_good(most, std::max(huge / unit * unit, 16 * most), unit, check)};
    range.least = last_good(least, std::min(least, (small + unit - 1) / unit * unit), unit, check).value_or(1);
    for (std::int64_t size = std::min(least - 1, small); size >= range.least; --size) {
        if (check(size) == Verdict::differs) range.least = size + 1;
    }
    return range;
}

}  // namespace tenon::onnx
