#include "scratch.hpp"

#include <tenon/plugin/element.hpp>

#include <algorithm>

namespace tenon::cudnn {

Scratch::Scratch(const Problem& problem, std::size_t workspace_size, unsigned char byte)
    : input_count_(problem.input_count()), stream_(Libraries::of(problem).own_stream()) {
    for (int index = 0; index < problem.input_count(); ++index)
        operands_.push_back(problem.has_input(index) ? problem.input(index) : TensorInfo{});
    for (int index = 0; index < problem.output_count(); ++index)
        operands_.push_back(problem.has_output(index) ? problem.output(index) : TensorInfo{});
    std::size_t bytes = 0;
    for (const TensorInfo& tensor : operands_) {
        offsets_.push_back(bytes);
        bytes += (tensor.extent() * size_of(tensor.dtype) + 255) / 256 * 256;
    }

    CUdeviceptr address = 0;
    check(cuMemAlloc(&address, bytes + workspace_size), "cuMemAlloc");
    memory_.reset(reinterpret_cast<void*>(address));
    check(cuMemsetD8Async(address, byte, bytes, stream_), "cuMemsetD8Async");
    buffers_.assign(offsets_.size(), memory_.get());
    launch_ = {sizeof launch_, buffers_.data(), offsets_.data(), memory_.get(), bytes, stream_, nullptr};
}

Scratch::~Scratch() {
    cuStreamSynchronize(stream_);
}

void Scratch::free_memory(void* address) {
    cuMemFree(reinterpret_cast<CUdeviceptr>(address));
}

CUdeviceptr Scratch::address_of(int operand, std::int64_t offset) const {
    return reinterpret_cast<CUdeviceptr>(launch().operand(operand)) + offset * size_of(operands_[operand].dtype);
}

void Scratch::fill(int operand, unsigned char byte) const {
    const TensorInfo& tensor = operands_.at(operand);
    check(cuMemsetD8Async(address_of(operand, 0), byte, tensor.extent() * size_of(tensor.dtype), stream_),
          "cuMemsetD8Async");
}

void Scratch::fill(int operand, const Filling& filling) const {
    const TensorInfo& tensor = operands_.at(operand);
    const std::int64_t extent = tensor.extent();
    const std::int64_t first = std::min(extent, std::ssize(filling.pattern));
    write(operand, 0, std::span(filling.pattern).first(first));
    for (std::int64_t done = first; done < extent; done *= 2) {
        const std::size_t bytes = std::min(done, extent - done) * size_of(tensor.dtype);
        check(cuMemcpyDtoDAsync(address_of(operand, done), address_of(operand, 0), bytes, stream_),
              "cuMemcpyDtoDAsync");
    }
    for (const auto& [offset, values] : filling.patches) write(operand, offset, values);
}

void Scratch::write(int operand, std::int64_t offset, std::span<const double> values) const {
    const DType dtype = operands_[operand].dtype;
    std::vector<std::byte> bytes(values.size() * size_of(dtype));
    for (std::int64_t at = 0; at < std::ssize(values); ++at) store_element(dtype, bytes.data(), at, values[at]);
    check(cuMemcpyHtoDAsync(address_of(operand, offset), bytes.data(), bytes.size(), stream_), "cuMemcpyHtoDAsync");
    check(cuStreamSynchronize(stream_), "cuStreamSynchronize");
}

std::vector<double> Scratch::read(int operand, std::int64_t offset, std::int64_t count) const {
    const DType dtype = operands_.at(operand).dtype;
    std::vector<std::byte> bytes(count * size_of(dtype));
    check(cuMemcpyDtoHAsync(bytes.data(), address_of(operand, offset), bytes.size(), stream_), "cuMemcpyDtoHAsync");
    check(cuStreamSynchronize(stream_), "cuStreamSynchronize");
    std::vector<double> values;
    for (std::int64_t at = 0; at < count; ++at) values.push_back(load_element<double>(dtype, bytes.data(), at));
    return values;
}

}  // namespace tenon::cudnn
