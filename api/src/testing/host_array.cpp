#include "host_array.hpp"
#include <tenon/plugin/element.hpp>

#include <map>

namespace tenon::differential {

std::vector<std::int64_t> element_offsets(const Shape& shape, const Strides& strides) {
    std::vector<std::int64_t> offsets(shape.numel());
    if (offsets.empty()) return offsets;
    std::int64_t filled = 1;
    for (std::size_t axis = shape.size(); axis-- > 0;) {
        const std::int64_t stride = strides[axis];
        std::int64_t* data = offsets.data();
        for (std::int64_t at = filled, end = filled * shape[axis]; at < end; ++at)
            data[at] = data[at - filled] + stride;
        filled *= shape[axis];
    }
    return offsets;
}

Array host_array(const LayoutPtr& layout, std::int64_t offset) {
    const std::size_t start = offset * size_of(layout->dtype());
    auto storage = std::make_shared<Storage>(Device::cpu(), start + layout->extent_bytes());
    if (storage->bytes() > 0) std::memset(storage->buffer(), 0, storage->bytes());
    return {std::move(storage), layout, start};
}

Array host_array(DType dtype, const Shape& shape, const std::vector<double>& values) {
    Array array = host_array(Layout::contiguous(dtype, shape));
    visit_dtype(dtype, [&]<class Stored>(Stored) {
        std::transform(values.begin(), values.begin() + array.numel(), static_cast<Stored*>(array.own_address()),
                       convert<Stored, double>);
    });
    return array;
}

std::vector<double> to_doubles(const Array& array) {
    const void* data = array.own_address();
    if (array.dtype() == DType::f64 && array.layout().is_contiguous()) {
        return {static_cast<const double*>(data), static_cast<const double*>(data) + array.numel()};
    }
    std::vector<double> values;
    values.reserve(array.numel());
    const DType dtype = array.dtype();
    for (const std::int64_t offset : element_offsets(array.shape(), array.strides())) {
        values.push_back(load_element<double>(dtype, data, offset));
    }
    return values;
}

void copy_elements(const Array& source, const Array& destination) {
    if (source.numel() == 0) return;
    const auto* from = static_cast<const std::byte*>(source.own_address());
    auto* to = static_cast<std::byte*>(destination.own_address());
    const DType source_dtype = source.dtype();
    const DType dtype = destination.dtype();
    if (source_dtype == dtype && source.layout().is_contiguous() && destination.layout().is_contiguous()) {
        std::memcpy(to, from, source.layout().extent_bytes());
        return;
    }
    const std::vector<std::int64_t> reads = element_offsets(source.shape(), source.strides());
    const std::vector<std::int64_t> writes = element_offsets(destination.shape(), destination.strides());
    const std::size_t size = size_of(dtype);
    for (std::size_t at = 0; at < reads.size(); ++at) {
        if (source_dtype == dtype) {
            std::memcpy(to + writes[at] * size, from + reads[at] * size, size);
        } else {
            store_element(dtype, to, writes[at], load_element<double>(source_dtype, from, reads[at]));
        }
    }
}

Array packed_copy(const Array& array) {
    Array packed = host_array(Layout::contiguous(array.dtype(), array.shape()));
    copy_elements(array.device().is_cpu() ? array : download({array})[0], packed);
    return packed;
}

std::vector<Array> download(List<ArrayRef> arrays) {
    constexpr std::size_t alignment = 16;  // the most that a kernel is told of
    struct Range {
        std::size_t start = SIZE_MAX;
        std::size_t stop = 0;
        std::shared_ptr<Storage> copy;
    };
    std::map<const Storage*, Range> ranges;
    for (const ArrayRef array : arrays) {
        if (!array || array->is_immediate()) continue;
        Range& range = ranges[array->storage().get()];
        range.start = std::min(range.start, array->offset() / alignment * alignment);
        range.stop = std::max(range.stop, array->offset() + array->layout().extent_bytes());
    }
    for (auto& [storage, range] : ranges) {
        range.copy = std::make_shared<Storage>(Device::cpu(), range.stop - range.start);
        storage->read(range.start, range.copy->buffer(), range.copy->bytes());
    }
    std::vector<Array> copies;
    for (const ArrayRef array : arrays) {
        if (!array || array->is_immediate()) {
            copies.push_back(array ? *array : Array());
            continue;
        }
        const Range& range = ranges[array->storage().get()];
        copies.emplace_back(range.copy, array->layout_ptr(), array->offset() - range.start);
    }
    return copies;
}

}  // namespace tenon::differential
