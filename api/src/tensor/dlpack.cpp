#include <dlpack/dlpack.h>
#include <tenon/dlpack.hpp>
#include <tenon/ops/create.hpp>

namespace tenon {
namespace {

/// kDLBool, which headers before version 0.8 lack.
constexpr std::uint8_t bool_code = 6;

DLDataType describe(DType dtype) {
    constexpr std::uint8_t codes[] = {kDLFloat, kDLFloat, kDLBfloat, kDLFloat, kDLInt, kDLInt, kDLUInt, bool_code};
    return {codes[static_cast<int>(dtype)], static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

DType dtype_from(DLDataType type) {
    for (int number = 0; number < TENON_DTYPE_COUNT; ++number) {
        const DLDataType ours = describe(static_cast<DType>(number));
        if (ours.code == type.code && ours.bits == type.bits && type.lanes == 1) return static_cast<DType>(number);
    }
    fail("there is no dtype with code ", type.code, ", ", type.bits, " bits and ", type.lanes, " lanes");
}

Device device_from(DLDevice device) {
    if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return Device::cpu();
    if (device.device_type != kDLCUDA) fail("device type ", static_cast<int>(device.device_type), " is not supported");
    return {text_of("cuda:", device.device_id)};
}

struct Export {
    Array array;
    Shape shape;
    Strides strides;
    DLManagedTensor managed;
};

}  // namespace

DLManagedTensor* to_dlpack(const Tensor& tensor) {
    const Device device = tensor.device();
    if (!device.is_cpu() && device.kind() != "cuda") fail("to_dlpack: tensors on ", device, " cannot be shared");
    synchronize(device);
    if (tensor.array().storage()) tensor.array().storage()->mark_exposed();
    auto* owner = new Export{tensor.array(), tensor.shape(), tensor.strides(), {}};
    owner->managed = {.dl_tensor = {.data = owner->array.address(),
                                    .device = {device.is_cpu() ? kDLCPU : kDLCUDA, device.index()},
                                    .ndim = static_cast<int>(tensor.dim()),
                                    .dtype = describe(tensor.dtype()),
                                    .shape = owner->shape.data(),
                                    .strides = owner->strides.data(),
                                    .byte_offset = 0},
                      .manager_ctx = owner,
                      .deleter = [](DLManagedTensor* self) { delete static_cast<Export*>(self->manager_ctx); }};
    return &owner->managed;
}

Tensor from_dlpack(DLManagedTensor* managed) {
    return named("from_dlpack", [&] {
        if (managed == nullptr) fail("the pointer is null");
        const DLTensor& source = managed->dl_tensor;
        if (source.ndim < 0 || (source.ndim > 0 && source.shape == nullptr)) fail("the tensor has no valid shape");
        Shape shape;
        BlobOptions options{.device = device_from(source.device)};
        for (int axis = 0; axis < source.ndim; ++axis) {
            shape.push_back(source.shape[axis]);
            if (source.strides != nullptr) options.strides.push_back(source.shape[axis] > 1 ? source.strides[axis] : 1);
        }
        // Ownership passes only once nothing can throw.
        const auto owner = std::make_shared<std::shared_ptr<DLManagedTensor>>();
        options.owner = owner;
        Tensor tensor = from_blob(static_cast<std::byte*>(source.data) + source.byte_offset, dtype_from(source.dtype),
                                  shape, options);
        owner->reset(managed, [](DLManagedTensor* self) {
            if (self->deleter != nullptr) self->deleter(self);
        });
        return tensor;
    });
}

}  // namespace tenon
