// The descriptors of cuDNN's backend API, with attribute types deduced from C++ types.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "status.hpp"

namespace tenon::cudnn {

/// cuDNN's tag for attributes of the C++ type T.
template <class T>
consteval cudnnBackendAttributeType_t attribute_type() {
    if (std::is_same_v<T, bool>) return CUDNN_TYPE_BOOLEAN;
    if (std::is_same_v<T, std::int64_t>) return CUDNN_TYPE_INT64;
    if (std::is_same_v<T, float>) return CUDNN_TYPE_FLOAT;
    if (std::is_same_v<T, double>) return CUDNN_TYPE_DOUBLE;
    if (std::is_same_v<T, void*>) return CUDNN_TYPE_VOID_PTR;
    if (std::is_same_v<T, cudnnHandle_t>) return CUDNN_TYPE_HANDLE;
    if (std::is_same_v<T, cudnnDataType_t>) return CUDNN_TYPE_DATA_TYPE;
    if (std::is_same_v<T, cudnnConvolutionMode_t>) return CUDNN_TYPE_CONVOLUTION_MODE;
    if (std::is_same_v<T, cudnnPointwiseMode_t>) return CUDNN_TYPE_POINTWISE_MODE;
    if (std::is_same_v<T, cudnnBackendHeurMode_t>) return CUDNN_TYPE_HEUR_MODE;
    if (std::is_same_v<T, cudnnBackendNumericalNote_t>) return CUDNN_TYPE_NUMERICAL_NOTE;
    if (std::is_same_v<T, cudnnBackendBehaviorNote_t>) return CUDNN_TYPE_BEHAVIOR_NOTE;
    throw std::logic_error("a type that is not listed here does not compile");
}

/// A shared handle to a descriptor. It keeps alive the descriptors that it has been given as attributes.
class Descriptor {
public:
    using Name = cudnnBackendAttributeName_t;

    explicit Descriptor(cudnnBackendDescriptorType_t type);

    cudnnBackendDescriptor_t get() const { return state_->handle.get(); }

    template <class T>
    Descriptor& set(Name name, const T& value) {
        return set(name, attribute_type<T>(), 1, &value);
    }

    template <class T>
    Descriptor& set(Name name, const std::vector<T>& values) {
        return set(name, attribute_type<T>(), values.size(), values.data());
    }

    Descriptor& set(Name name, const Descriptor& value) { return set(name, std::vector{value}); }
    Descriptor& set(Name name, const std::vector<Descriptor>& values);

    /// Ends the setting of attributes, and allows reading them.
    Descriptor& finalize();

    /// Reads an attribute of at most `capacity` plain values.
    template <class T>
    std::vector<T> values(Name name, std::size_t capacity = 1) const {
        std::vector<T> result(capacity);
        result.resize(std::min(capacity, read(name, attribute_type<T>(), capacity, result.data())));
        return result;
    }

    /// Reads an attribute that is one descriptor of `type`, or a list of them.
    Descriptor child(Name name, cudnnBackendDescriptorType_t type) const { return children(name, type, 1).at(0); }
    std::vector<Descriptor> children(Name name, cudnnBackendDescriptorType_t type) const;

private:
    struct State {
        std::vector<Descriptor> dependencies;
        Owned<cudnnBackendDescriptor_t, cudnnBackendDestroyDescriptor> handle;
    };

    Descriptor& set(Name name, cudnnBackendAttributeType_t type, std::size_t count, const void* values);
    std::vector<Descriptor> children(Name name, cudnnBackendDescriptorType_t type, std::size_t capacity) const;
    std::size_t read(Name name, cudnnBackendAttributeType_t type, std::size_t capacity, void* values) const;

    std::shared_ptr<State> state_;
};

}  // namespace tenon::cudnn
