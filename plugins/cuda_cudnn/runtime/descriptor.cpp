#include "descriptor.hpp"

namespace tenon::cudnn {
namespace {

std::vector<cudnnBackendDescriptor_t> handles_of(const std::vector<Descriptor>& descriptors) {
    std::vector<cudnnBackendDescriptor_t> handles;
    for (const Descriptor& descriptor : descriptors) handles.push_back(descriptor.get());
    return handles;
}

}  // namespace

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) : state_(std::make_shared<State>()) {
    cudnnBackendDescriptor_t handle = nullptr;
    check(cudnnBackendCreateDescriptor(type, &handle), "cudnnBackendCreateDescriptor");
    state_->handle.reset(handle);
}

Descriptor& Descriptor::set(Name name, const std::vector<Descriptor>& values) {
    state_->dependencies.insert(state_->dependencies.end(), values.begin(), values.end());
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, values.size(), handles_of(values).data());
}

Descriptor& Descriptor::set(Name name, cudnnBackendAttributeType_t type, std::size_t count, const void* values) {
    check(cudnnBackendSetAttribute(get(), name, type, static_cast<std::int64_t>(count), values),
          "cudnnBackendSetAttribute");
    return *this;
}

Descriptor& Descriptor::finalize() {
    check(cudnnBackendFinalize(get()), "cudnnBackendFinalize");
    return *this;
}

std::vector<Descriptor> Descriptor::children(Name name, cudnnBackendDescriptorType_t type) const {
    return children(name, type, read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr));
}

std::vector<Descriptor> Descriptor::children(Name name, cudnnBackendDescriptorType_t type, std::size_t capacity) const {
    std::vector<Descriptor> result;
    if (capacity == 0) return result;
    while (result.size() < capacity) result.emplace_back(type).state_->dependencies.push_back(*this);
    const std::size_t count = read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, capacity, handles_of(result).data());
    while (result.size() > count) result.pop_back();
    return result;
}

std::size_t Descriptor::read(Name name, cudnnBackendAttributeType_t type, std::size_t capacity, void* values) const {
    std::int64_t count = 0;
    check(cudnnBackendGetAttribute(get(), name, type, static_cast<std::int64_t>(capacity), &count, values),
          "cudnnBackendGetAttribute");
    return count;
}

}  // namespace tenon::cudnn
