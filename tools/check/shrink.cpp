// Shrinking knows nothing of any op. It proposes smaller calls, and the oracle rejects those that make no sense.
#include <functional>
#include <tenon/plugin/element.hpp>
#include "testing/host_array.hpp"

#include "trial.hpp"

namespace tenon::check {
namespace {

using Kind = Argument::Kind;

/// On a GPU each try may compile a kernel.
constexpr int most_tries = 200;

void visit(Argument& value, const std::function<void(Argument&)>& change) {
    change(value);
    for (Argument& item : value.items) visit(item, change);
}

/// `call` with `change` applied to each value in its arguments, but for a map's program.
Case changed(Case call, const std::function<void(Argument&)>& change) {
    for (auto& [name, value] : call.args) {
        if (name != "program" && name != "results" && name != "dtypes") visit(value, change);
    }
    return call;
}

std::vector<Array> tensors_of(const Case& call) {
    std::vector<Array> tensors;
    changed(call, [&](Argument& value) {
        if (value.kind == Kind::tensor) tensors.push_back(value.tensor);
    });
    return tensors;
}

/// The lengths of all axes, and the numbers that may be lengths, the longest first.
std::set<std::int64_t, std::greater<>> lengths_of(const Case& call) {
    std::set<std::int64_t, std::greater<>> lengths;
    changed(call, [&](Argument& value) {
        if (value.kind == Kind::tensor) lengths.insert(value.tensor.shape().begin(), value.tensor.shape().end());
        if (value.kind == Kind::integer) lengths.insert(value.integer);
    });
    lengths.erase(lengths.lower_bound(1), lengths.end());
    return lengths;
}

/// The places of axes that have a twin in their tensor, with which they need not agree.
std::set<std::size_t> places_of_twins(const Case& call) {
    std::set<std::size_t> places;
    for (const Array& tensor : tensors_of(call)) {
        const Shape& shape = tensor.shape();
        for (std::size_t axis = 0; axis < shape.size(); ++axis) {
            if (shape[axis] > 1 && std::count(shape.begin(), shape.end(), shape[axis]) > 1)
                places.insert(shape.size() - axis);
        }
    }
    return places;
}

Array copy_in_layout(const Array& array, const LayoutPtr& layout, std::int64_t offset = 0) {
    Array copy = differential::host_array(layout, offset);
    differential::copy_elements(array, copy);
    return copy;
}

/// Brings the elements that may be positions along a shortened axis back into range.
Array wrap_positions(const Array& array, std::int64_t length, std::int64_t shorter) {
    const Array copy = differential::download({array})[0];
    for (const std::int64_t at : differential::element_offsets(copy.shape(), copy.strides())) {
        const auto position = load_element<std::int64_t>(DType::i64, copy.own_address(), at);
        if (position >= -length && position < length)
            store_element(DType::i64, copy.own_address(), at, position % shorter);
    }
    return copy;
}

/// Which of the things that equal a length are shortened with it.
enum class Reach { axes, positions, numbers };

/// Cuts every axis of `length`, since axes that must agree are equally long. It keeps their start or their end. If
/// `place` is not 0, it cuts only those that stand there, counted from the last as broadcasting does.
Case shortened(const Case& call, std::int64_t length, std::int64_t shorter, bool keeps_end, Reach reach,
               std::size_t place) {
    return changed(call, [&](Argument& value) {
        if (reach == Reach::numbers && value.kind == Kind::integer && value.integer == length) value.integer = shorter;
        if (value.kind != Kind::tensor) return;
        Array& array = value.tensor;
        Shape shape = array.shape();
        std::int64_t shift = 0;
        for (std::size_t axis = 0; axis < shape.size(); ++axis) {
            if (shape[axis] != length || (place != 0 && place != shape.size() - axis)) continue;
            shape[axis] = shorter;
            if (keeps_end) shift += (length - shorter) * array.strides()[axis];
        }
        array = array.view(shape, array.strides(), shift);
        if (reach == Reach::positions && array.dtype() == DType::i64) array = wrap_positions(array, length, shorter);
    });
}

/// The same axis order, broadcasts and misalignment, with gaps of at most one element.
Array compacted(const Array& array) {
    Axes order;
    for (std::int64_t axis = 0; axis < array.layout().rank(); ++axis) order.push_back(axis);
    std::sort(order.begin(), order.end(), [&](auto a, auto b) { return array.strides()[a] < array.strides()[b]; });
    Strides strides = array.strides();
    std::int64_t next = 1;
    for (const std::int64_t axis : order) {
        if (strides[axis] == 0) continue;
        strides[axis] = std::min(strides[axis], next + 1);
        next = strides[axis] * std::max<std::int64_t>(array.shape()[axis], 1);
    }
    const auto offset = static_cast<std::int64_t>(array.offset() % 16 / size_of(array.dtype()));
    return copy_in_layout(array, Layout::strided(array.dtype(), array.shape(), strides), offset);
}

class Shrinker {
public:
    Shrinker(Trial failure, const TryCall& try_call) : best_(std::move(failure)), try_call_(try_call) {}

    Trial run() {
        drop_gradients();
        shorten_axes(0);
        for (const std::size_t place : places_of_twins(best_.call)) shorten_axes(place);
        for (std::size_t at = 0; at < tensors_of(best_.call).size(); ++at) {
            if (!replace_tensor(at, differential::packed_copy)) replace_tensor(at, compacted);
        }
        return std::move(best_);
    }

private:
    /// Adopts `candidate` if it still fails.
    bool attempt(Case candidate) {
        ++tries_;
        candidate.expected.clear();
        candidate.output_grads.clear();
        Trial trial = try_call_(std::move(candidate));
        if (trial.verdict != Verdict::failed) return false;
        best_ = std::move(trial);
        return true;
    }

    void drop_gradients() {
        Case candidate = best_.call;
        const std::vector<std::string> all = std::exchange(candidate.differentiated, {});
        if (all.empty() || attempt(candidate) || all.size() == 1) return;
        for (const std::string& path : all) {
            candidate.differentiated = {path};
            if (attempt(candidate)) return;
        }
    }

    bool shorten(std::int64_t length, std::int64_t shorter, std::size_t place) {
        const std::vector<Array> tensors = tensors_of(best_.call);
        const bool has_positions =
            std::any_of(tensors.begin(), tensors.end(), [](const Array& each) { return each.dtype() == DType::i64; });
        const bool is_axis = std::any_of(tensors.begin(), tensors.end(), [&](const Array& each) {
            const Shape& shape = each.shape();
            return place == 0 ? shape.contains(length) : place <= shape.size() && shape[shape.size() - place] == length;
        });
        const auto tried = [&](bool keeps_end, Reach reach) {
            return tries_ < most_tries && attempt(shortened(best_.call, length, shorter, keeps_end, reach, place));
        };
        return (is_axis && (tried(false, Reach::axes) || tried(true, Reach::axes))) ||
               (is_axis && has_positions && tried(false, Reach::positions)) ||
               (place == 0 && tried(false, Reach::numbers));
    }

    void shorten_axes(std::size_t place) {
        settled_.clear();
        while (shorten_an_axis(place)) {
        }
    }

    bool shorten_an_axis(std::size_t place) {
        for (const std::int64_t length : lengths_of(best_.call)) {
            if (settled_.contains(length)) continue;
            for (const std::int64_t shorter : std::set<std::int64_t>{1, (length + 1) / 2, length - (length + 7) / 8}) {
                if (shorten(length, shorter, place)) return true;
            }
            settled_.insert(length);
        }
        return false;
    }

    bool replace_tensor(std::size_t which, Array (*replacement)(const Array&)) {
        std::size_t seen = 0;
        return attempt(changed(best_.call, [&](Argument& value) {
            if (value.kind == Kind::tensor && seen++ == which) value.tensor = replacement(value.tensor);
        }));
    }

    Trial best_;
    const TryCall& try_call_;
    std::set<std::int64_t> settled_;
    int tries_ = 0;
};

}  // namespace

Trial shrink(Trial failure, const TryCall& try_call) {
    return Shrinker(std::move(failure), try_call).run();
}

}  // namespace tenon::check
