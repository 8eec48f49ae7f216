#include "bucket.hpp"

#include <list>

#include "tensor/map_batch.hpp"

namespace tenon::internal {
namespace {

/// Places start at multiples of 16 bytes, so that kernels can read them in vectors.
std::int64_t padded_size(const Tensor& tensor) {
    const auto unit = static_cast<std::int64_t>(16 / size_of(tensor.dtype()));
    return (tensor.numel() + unit - 1) / unit * unit;
}

void add_copy(MapBatch& maps, const Array& source, const Array& target) {
    if (target.dtype() == DType::boolean) return base::copy(source, target);
    maps.add(target.dtype(), {source}, [](Value x) { return x; }, {target});
}

}  // namespace

std::vector<Bucket> Bucket::split(const Tensors& tensors, std::size_t most_bytes) {
    std::vector<Bucket> buckets;
    for (const Tensor& tensor : tensors) {
        if (tensor.numel() == 0) continue;
        const auto latest = std::find_if(buckets.rbegin(), buckets.rend(), [&](const Bucket& each) {
            return each.members_[0].dtype() == tensor.dtype() && each.members_[0].device() == tensor.device();
        });
        const bool fits =
            latest != buckets.rend() && (latest->size_ + tensor.numel()) * size_of(tensor.dtype()) <= most_bytes;
        Bucket& bucket = fits ? *latest : buckets.emplace_back();
        bucket.members_.push_back(tensor);
        bucket.size_ += padded_size(tensor);
    }
    return buckets;
}

void Bucket::pack(const Tensors& sources, double factor) {
    const DType dtype = members_[0].dtype();
    array_ = Array::empty(Layout::contiguous(dtype, size_), members_[0].device());
    places_.clear();
    places_.reserve(members_.size());
    std::list<Array> gaps;
    const Array zero = Array::immediate(std::int64_t{0});
    const Array by = Array::immediate(factor);
    MapBatch maps;
    std::int64_t start = 0;
    for (std::size_t at = 0; at < members_.size(); ++at) {
        const Tensor& member = members_[at];
        const LayoutPtr layout = Layout::ordered_like(dtype, member.shape(), member.array().layout());
        const Array& place = places_.emplace_back(array_.view(member.shape(), layout->strides(), start));
        if (sources[at].defined() && factor != 1) {
            maps.add(dtype, {sources[at], by}, [](Value x, Value scale) { return x * scale; }, {place});
        } else {
            add_copy(maps, sources[at].defined() ? sources[at].array() : zero, place);
        }
        if (const std::int64_t gap = padded_size(member) - member.numel(); gap > 0)
            add_copy(maps, zero, gaps.emplace_back(array_.view(gap, 1, start + member.numel())));
        start += padded_size(member);
    }
    maps.run();
}

void Bucket::unpack(const Tensors& targets) const {
    MapBatch maps;
    for (std::size_t at = 0; at < targets.size(); ++at) {
        if (targets[at].defined()) add_copy(maps, places_[at], targets[at].array());
    }
    maps.run();
}

}  // namespace tenon::internal
