// Tensors that travel together, since a collective has a price whatever its size.
#pragma once

#include <tenon/tensor.hpp>

namespace tenon::internal {

/// One array with a place for each of several tensors of one dtype and device.
class Bucket {
public:
    /// Keeps the order among tensors of one dtype and device. A tensor of more than `most_bytes` is alone.
    static std::vector<Bucket> split(const Tensors& tensors, std::size_t most_bytes);

    const Tensors& members() const { return members_; }

    /// Makes the array, from a source for each member, of which an undefined one is zeros. A `factor` other than 1
    /// multiplies them on their way.
    void pack(const Tensors& sources, double factor = 1);

    /// Copies the places to the targets that are defined.
    void unpack(const Tensors& targets) const;

    // These exist after `pack`. A place is laid out as its member is.
    const Array& array() const { return array_; }
    const Array& place(std::size_t member) const { return places_[member]; }

private:
    Tensors members_;
    std::int64_t size_ = 0;
    Array array_;
    std::vector<Array> places_;
};

}  // namespace tenon::internal
