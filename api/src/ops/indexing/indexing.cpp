// NumPy-style indexing and masks.
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include "autograd/graph.hpp"
#include "ops/along_axis.hpp"
#include "tensor/axes.hpp"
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
        const Tensor base = merged_view();
        const Tensor positions = positions_for(base, all_or_nothing());
        source = source.to(base.device()).to(base.dtype()).expand(shape).reshape(positions.shape());
        const bool needs_wider_sums = accumulate && !internal::can_accumulate_in(base.dtype());
        if (needs_wider_sums || internal::write_needs_recording(view_, source)) {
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
        bool are_merged = true;
        for (std::int64_t axis = next_ + 1; axis < next_ + mask.dim(); ++axis)
            are_merged &= view_.strides()[axis - 1] == view_.strides()[axis] * view_.size(axis);
        if (are_merged) view_ = flattened(next_, next_ + mask.dim() - 1);
        for (const Tensor& column : unbind(nonzero(are_merged ? mask.flatten() : mask), 1)) add_positions(column);
    }

    /// Brings the indexed axes together, in front unless they already are, and makes one index for them all.
    void merge_tensors() {
        const auto count = static_cast<std::int64_t>(axes_.size());
        first_ = axes_.back() - axes_[0] + 1 == count ? axes_[0] : 0;
        for (std::int64_t at = 0; at < count; ++at) {
            if (axes_[at] != first_ + at)
                view_ = view_.permute(internal::moving_axis(view_.dim(), axes_[at], first_ + at));
        }
        merged_ = tensors_[0];
        for (std::int64_t at = 0; at < count && count > 1; ++at) {
            // Looking each index up in 0, 1, 2... checks it against its own axis, and wraps it.
            const std::int64_t size = view_.size(first_ + at);
            const Tensor checked =
                internal::take_along(arange(size, {.device = view_.device()}), tensors_[at].flatten(), {0, true})
                    .reshape(tensors_[at].shape());
            merged_ = at == 0 ? checked : merged_ * size + checked;
        }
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
