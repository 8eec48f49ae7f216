// NumPy-style indexing and masks.
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include "autograd/graph.hpp"
#include "ops/along_axis.hpp"
#include "ops/composite.hpp"
#include "tensor/image_order.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

bool is_mask(const Index& index) {
    return index.kind == Index::Kind::tensor && index.tensor.dtype() == DType::boolean;
}

std::int64_t axes_consumed(const Index& index) {
    if (index.kind == Index::Kind::ellipsis || index.kind == Index::Kind::new_axis) return 0;
    return is_mask(index) ? index.tensor.dim() : 1;
}

/// An index, split into the view that its positions and slices make, and the tensors that then select from that.
class Selection {
public:
    Selection(const Tensor& input, List<Index> indices) : view_(input) {
        std::int64_t spare = input.dim();
        std::int64_t ellipses = 0;
        for (const Index& index : indices) {
            spare -= axes_consumed(index);
            ellipses += index.kind == Index::Kind::ellipsis ? 1 : 0;
        }
        if (spare < 0) fail(input.dim() - spare, " axes are indexed, but the shape is ", input.shape());
        if (ellipses > 1) fail("there can be only one ellipsis");
        for (const Index& index : indices) add(index, spare);
        if (!tensors_.empty()) merge_tensors();
    }

    Tensor read() const {
        if (tensors_.empty()) return view_;
        if (goes_by_offsets() && !needs_recording({view_}))
            return internal::take_along(memory(), offsets(), {0}).reshape(result_shape());
        const Tensor source = merged_view();
        return internal::take_along(source, positions_for(source, merged_), {first_, true}).reshape(result_shape());
    }

    void write(const Operand& values, bool accumulate) const {
        const Shape shape = tensors_.empty() ? view_.shape() : result_shape();
        Tensor source = internal::scalar_like(values, view_);
        while (source.dim() > shape.size() && source.size(0) == 1) source = source.select(0, 0);
        if (broadcast_shapes(source.shape(), shape) != shape)
            fail("values of shape ", source.shape(), " do not fit a selection of shape ", shape);
        if (tensors_.empty()) {
            accumulate ? view_.add_(source) : view_.copy_(source);
            return;
        }
        source = source.to(view_.device()).to(view_.dtype()).expand(shape);
        const bool needs_wider_sums = accumulate && !internal::can_accumulate_in(view_.dtype());
        const bool writes_in_place = !needs_wider_sums && !internal::write_needs_recording(view_, source);
        if (writes_in_place && goes_by_offsets())
            return internal::write_along(memory(), offsets(), source.reshape(shape.numel()), {0}, accumulate);
        const Tensor base = merged_view();
        const Tensor positions = positions_for(base, all_or_nothing());
        source = source.reshape(positions.shape());
        if (!writes_in_place) {
            const auto combine = accumulate ? internal::add_along : internal::put_along;
            view_.copy_(combine(base, positions, source, {first_, true}).reshape(view_.shape()));
            return;
        }
        internal::write_along(base, positions, source, {first_, true}, accumulate);
        // Axes that strides cannot merge were merged in a copy.
        if (base.array().storage() != view_.array().storage()) view_.copy_(internal::regrouped(base, view_.shape()));
    }

private:
    void add(const Index& index, std::int64_t spare_axes) {
        switch (index.kind) {
            case Index::Kind::position: view_ = view_.select(next_, index.position); break;
            case Index::Kind::slice:
                view_ = view_.slice(next_++, index.slice.start, index.slice.stop, index.slice.step);
                break;
            case Index::Kind::ellipsis: next_ += spare_axes; break;
            case Index::Kind::new_axis: view_ = view_.unsqueeze(next_++); break;
            case Index::Kind::tensor:
                is_mask(index) ? add_mask(index.tensor) : add_positions(index.tensor);
                has_given_positions_ |= !is_mask(index);
                break;
        }
    }

    void add_positions(const Tensor& positions) {
        tensors_.push_back(internal::as_index(positions).to(view_.device()));
        axes_.push_back(next_++);
    }

    void add_mask(const Tensor& mask) {
        if (mask.dim() == 0) {
            view_ = view_.unsqueeze(next_);
            return add_mask(mask.reshape(1));
        }
        const Shape covered = view_.shape().part(next_, next_ + mask.dim());
        if (covered != mask.shape()) fail("a mask of shape ", mask.shape(), " does not match axes of sizes ", covered);
        // Axes that lie as one need only one index.
        const bool are_merged = lie_as_one(next_, next_ + mask.dim() - 1);
        if (are_merged) view_ = flattened(next_, next_ + mask.dim() - 1);
        for (const Tensor& column : unbind(nonzero(are_merged ? mask.flatten() : mask), 1)) add_positions(column);
    }

    /// Where the selection's axes go: in front, unless the indexed ones are neighbours. A 0-d tensor counts as a
    /// position does, whose axis is gone by now.
    std::int64_t place_of_selection() const {
        Axes places;
        for (std::int64_t at = 0, gone = 0; at < std::ssize(axes_); ++at) {
            if (tensors_[at].dim() > 0) places.push_back(axes_[at] - gone);
            gone += tensors_[at].dim() == 0 ? 1 : 0;
        }
        if (places.empty()) return axes_[0];
        return places.back() - places[0] + 1 == std::ssize(places) ? places[0] : 0;
    }

    /// Brings the indexed axes together, and makes one index for them all.
    void merge_tensors() {
        const auto count = static_cast<std::int64_t>(axes_.size());
        first_ = place_of_selection();
        Axes order;
        for (std::int64_t axis = 0; axis < view_.dim(); ++axis) {
            if (std::ranges::find(axes_, axis) == axes_.end()) order.push_back(axis);
        }
        for (std::int64_t at = 0; at < count; ++at) order.insert(first_ + at, axes_[at]);
        if (!std::ranges::is_sorted(order)) view_ = view_.permute(order);
        merged_ = tensors_[0];
        for (std::int64_t at = 0; at < count && count > 1; ++at) {
            // Looking each index up in 0, 1, 2... checks it against its own axis, and wraps it.
            const std::int64_t size = view_.size(first_ + at);
            checked_.push_back(
                internal::take_along(arange(size, {.device = view_.device()}), tensors_[at].flatten(), {0, true})
                    .reshape(tensors_[at].shape()));
            merged_ = at == 0 ? checked_.back() : merged_ * size + checked_.back();
        }
    }

    bool lie_as_one(std::int64_t first, std::int64_t last) const {
        for (std::int64_t axis = first + 1; axis <= last; ++axis) {
            if (view_.strides()[axis - 1] != view_.strides()[axis] * view_.size(axis)) return false;
        }
        return true;
    }

    /// Merging the indexed axes would copy the whole tensor, for the sake of a few elements. These are then found by
    /// their places in memory, provided that a bad index has been reported by now, and no graph has to keep one form.
    bool goes_by_offsets() const {
        constexpr std::int64_t least_saving = 8;
        return !lie_as_one(first_, last()) && internal::can_read_at_once(view_) &&
               result_shape().numel() < view_.numel() / least_saving && !view_.array().layout().may_overlap();
    }

    /// All from the view's first element to its last.
    Tensor memory() const {
        return Tensor(view_.array().view(view_.array().layout().extent_bytes() / size_of(view_.dtype()), 1));
    }

    /// Of the selected elements in `memory()`.
    Tensor offsets() const {
        Tensor all = checked_[0] * view_.strides()[first_];
        for (std::int64_t axis = first_ + 1; axis <= last(); ++axis)
            all = all + checked_[axis - first_] * view_.strides()[axis];
        const auto steps = [&](std::int64_t axis) {
            return arange(view_.size(axis), {.device = view_.device()}) * view_.strides()[axis];
        };
        for (std::int64_t axis = first_; axis-- > 0;) all = steps(axis).unsqueeze(1) + all.flatten();
        for (std::int64_t axis = last() + 1; axis < view_.dim(); ++axis) all = all.unsqueeze(-1) + steps(axis);
        return internal::regrouped(all, all.numel());
    }

    std::int64_t last() const { return first_ + static_cast<std::int64_t>(axes_.size()) - 1; }
    Tensor flattened(std::int64_t first, std::int64_t last) const {
        const internal::OwnImageOrder as_it_lies;
        return view_.flatten(first, last);
    }
    Tensor merged_view() const { return flattened(first_, last()); }
    Tensor positions_for(const Tensor& merged, const Tensor& index) const {
        return internal::slice_index(index, merged.shape(), first_);
    }

    /// The merged index, or if any position is out of range, one in which all are. A kernel then writes nothing, and no
    /// device has to be waited for.
    Tensor all_or_nothing() const {
        if (!has_given_positions_ || merged_.numel() == 0 || (merged_.numel() == 1 && tensors_.size() == 1))
            return merged_;
        // The lowest number stands for no culprit.
        static constexpr double none = -0x1p63;
        const auto culprits = [](Value position, Value size, Value instead) {
            const Value culprit = where(instead != 0, instead, where(position == none, position + 1, position));
            return where((position < -size) | (position >= size), culprit, none);
        };
        // Of several indices, merging has reported the culprit, which may be within the merged axis.
        const Array instead = Array::immediate(tensors_.size() == 1 ? 0 : INT64_MAX);
        Tensor index = merged_;
        for (std::size_t at = 0; at < tensors_.size(); ++at) {
            const Array size = Array::immediate(view_.size(first_ + static_cast<std::int64_t>(at)));
            const Tensor worst = amax(Tensor(map_elements(DType::i64, {tensors_[at], size, instead}, culprits)[0]));
            index = Tensor(map_elements(DType::i64, {index, worst}, [](Value own, Value culprit) {
                return where(culprit == none, own, culprit);
            })[0]);
        }
        return index;
    }

    Shape result_shape() const {
        Shape shape = view_.shape().part(0, first_);
        shape.append(merged_.shape());
        shape.append(view_.shape().part(last() + 1, view_.dim()));
        return shape;
    }

    Tensor view_;
    std::int64_t next_ = 0;
    Tensors tensors_;
    /// If there are several, the same within their axes and not negative.
    Tensors checked_;
    Axes axes_;
    bool has_given_positions_ = false;
    std::int64_t first_ = 0;
    Tensor merged_;
};

}  // namespace

Tensor index(const Tensor& input, List<Index> indices) {
    return named("index", [&] { return Selection(input, indices).read(); });
}

void index_put_(const Tensor& input, List<Index> indices, const Operand& values, bool accumulate) {
    named("index_put_", [&] {
        // `x[mask] = 0` needs no count of the mask, and so does not wait for the device.
        if (indices.size() == 1 && is_mask(indices[0]) && indices[0].tensor.shape() == input.shape() &&
            values.tensor().dim() == 0 && !accumulate) {
            input.masked_fill_(indices[0].tensor.to(input.device()), values);
        } else {
            Selection(input, indices).write(values, accumulate);
        }
    });
}

Indexed::Indexed(const Tensor& source, List<Index> indices)
    : Tensor(index(source, indices)), source_(source), indices_(indices.begin(), indices.end()) {}

void Indexed::write_back(const Tensor& changed) const {
    if (changed.array().storage() != source_.array().storage()) index_put_(source_, indices_, changed);
}

Indexed Tensor::operator[](const Index& index) const {
    return {*this, {&index, 1}};
}

Indexed Tensor::operator[](std::initializer_list<Index> indices) const {
    return {*this, indices};
}

Tensor masked_fill(const Tensor& input, const Tensor& mask, const Operand& value) {
    return named("masked_fill", [&] {
        if (mask.dtype() != DType::boolean) fail("the mask must be bool, but is ", mask.array().layout());
        if (value.tensor().dim() != 0)
            fail("the value must be a number or 0-d, but has shape ", value.tensor().shape());
        // A number stays one, and so needs no kernel of its own, unless it has to be checked or would change the dtype.
        const bool is_direct = value.tensor().array().is_immediate() && is_floating(input.dtype());
        return where(mask, is_direct ? value.tensor() : internal::scalar_like(value, input), input);
    });
}

}  // namespace tenon
