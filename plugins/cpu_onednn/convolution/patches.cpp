#include "patches.hpp"

namespace tenon::onednn {
namespace {

using namespace plugin;

Dims all_offsets(const Loop& loop, std::int64_t first) {
    Dims offsets(loop.count());
    for (std::size_t at = 0; at < offsets.size(); ++at)
        offsets[at] = first + loop.offset(0, static_cast<std::int64_t>(at));
    return offsets;
}

}  // namespace

Patches::Patches(const Problem& problem, const Dims& image, const Dims& weight, const Dims& result)
    : row_size_(image.back() * image[1]) {
    const Dims stride = problem.integers("stride"), padding = problem.integers("padding");
    const Dims dilation = problem.integers("dilation");
    const int spatial_count = static_cast<int>(image.size()) - 2;
    Dims steps(spatial_count);
    image_size_ = padded_size_ = image[1];
    for (int axis = spatial_count - 1; axis >= 0; --axis) {
        steps[axis] = padded_size_;
        image_size_ *= image[2 + axis];
        padded_size_ *= image[2 + axis] + 2 * padding[axis];
    }
    const auto add_axis = [](Loop& loop, std::int64_t size, std::int64_t step) {
        loop.shape.push_back(size);
        loop.strides.resize(1);
        loop.strides[0].push_back(step);
    };
    Loop filter, rows;
    std::int64_t corner = 0;
    add_axis(pixels_, image[0], padded_size_);
    for (int axis = 0; axis < spatial_count; ++axis) {
        add_axis(pixels_, result[2 + axis], stride[axis] * steps[axis]);
        add_axis(filter, weight[2 + axis], dilation[axis] * steps[axis]);
        if (axis + 1 < spatial_count) add_axis(rows, image[2 + axis], steps[axis]);
        corner += padding[axis] * steps[axis];
    }
    add_axis(filter, image[1], 1);
    filter_offsets_ = all_offsets(filter, 0);
    row_offsets_ = all_offsets(rows, corner);
}

void Patches::write_pixel_offsets(Range pixels, std::int64_t* offsets) const {
    const std::int64_t width = pixels_.shape.back(), step = pixels_.strides[0].back();
    for (std::int64_t pixel = pixels.begin; pixel < pixels.end;) {
        const std::int64_t row_end = std::min(pixels.end, round_up(pixel + 1, width));
        for (std::int64_t offset = pixels_.offset(0, pixel); pixel < row_end; ++pixel, offset += step)
            *offsets++ = offset;
    }
}

const float* Patches::padded(const float* images, float* room, int threads) const {
    if (!has_padding()) return images;
    const std::int64_t rows = std::ssize(row_offsets_), count = image_count() * rows;
    const auto start_of = [&](std::int64_t row) {
        return row < count ? row / rows * padded_size_ + row_offsets_[row % rows] : room_size();
    };
    const int parts = threads_for(8.0 * static_cast<double>(room_size()), threads);
    parallel(parts, [&](int part) {
        const Range mine = share(count, part, parts);
        if (part == 0) std::fill_n(room, start_of(0), 0.0F);
        for (std::int64_t row = mine.begin; row < mine.end; ++row)
            std::fill(std::copy_n(images + row * row_size_, row_size_, room + start_of(row)), room + start_of(row + 1),
                      0.0F);
    });
    return room;
}

void Patches::unpad(const float* padded, float* image) const {
    for (const std::int64_t offset : row_offsets_) image = std::copy_n(padded + offset, row_size_, image);
}

bool has_plain_layout(const Problem& problem) {
    return problem.integer("groups") == 1 && std::ranges::all_of(problem.operands(), &TensorInfo::is_channels_last);
}

}  // namespace tenon::onednn
