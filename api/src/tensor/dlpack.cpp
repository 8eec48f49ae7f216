#include <tenon/plugin/sharing.h>
#include <tenon/dlpack.hpp>
#include <tenon/ops.hpp>

#include "backends/device_state.hpp"
#include "dlpack_versioned.hpp"
#include "process/log.hpp"

namespace tenon {
namespace {

/// Another major version may lay the struct out differently.
constexpr std::uint32_t major_version = 1;

/// kDLBool, which headers before version 0.8 lack.
constexpr std::uint8_t bool_code = 6;

DLDataType describe(DType dtype) {
    constexpr std::uint8_t codes[] = {bool_code, kDLUInt, kDLInt, kDLFloat};  // by kind
    return {dtype == DType::bf16 ? std::uint8_t{kDLBfloat} : codes[static_cast<int>(traits_of(dtype).kind)],
            static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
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

/// Waits for the work that other libraries have queued on a GPU, on streams that Tenon does not know.
void await_other_libraries(Device device) {
    const internal::DeviceState& state = device.state();
    const tenon_device_kind& kind = state.table();
    const void* table = kind.extension != nullptr ? kind.extension(kind.context, "sharing") : nullptr;
    if (table == nullptr) return;
    internal::check_status(static_cast<const tenon_sharing_extension*>(table)->synchronize_all(state.handle()),
                           state.name());
}

/// The owner of a struct that has been given out.
template <class Managed>
struct Export {
    Array array;
    Shape shape;
    Strides strides;
    Managed managed{};

    /// The pool hands memory out again at once, which is safe only on Tenon's own stream.
    ~Export() {
        try {
            await_other_libraries(array.device());
        } catch (const Error& error) {  // the device is lost, or the process is exiting
            internal::log(TENON_LOG_INFO, error.what());
        }
    }
};

template <class Managed>
Managed* exported(const Tensor& tensor) {
    const Device device = tensor.device();
    if (!device.is_cpu() && device.kind() != "cuda") fail("to_dlpack: tensors on ", device, " cannot be shared");
    synchronize(device);
    void* const address = tensor.array().address();
    auto* owner = new Export<Managed>{tensor.array(), tensor.shape(), tensor.strides()};
    owner->managed.dl_tensor = {.data = address,
                                .device = {device.is_cpu() ? kDLCPU : kDLCUDA, device.index()},
                                .ndim = static_cast<int>(tensor.dim()),
                                .dtype = describe(tensor.dtype()),
                                .shape = owner->shape.data(),
                                .strides = owner->strides.data(),
                                .byte_offset = 0};
    owner->managed.manager_ctx = owner;
    owner->managed.deleter = [](Managed* self) { delete static_cast<Export<Managed>*>(self->manager_ctx); };
    return &owner->managed;
}

/// Another library's memory. Strides cannot be negative, so `tensor` runs the other way along the axes where they were.
struct Borrowed {
    Tensor tensor;
    Axes reversed;
};

Borrowed borrow(const DLTensor& source, std::shared_ptr<void> owner) {
    if (source.ndim < 0 || (source.ndim > 0 && source.shape == nullptr)) fail("the tensor has no valid shape");
    const DType dtype = dtype_from(source.dtype);
    Shape shape;
    for (int axis = 0; axis < source.ndim; ++axis) shape.push_back(source.shape[axis]);

    BlobOptions options{.device = device_from(source.device), .owner = std::move(owner)};
    Axes reversed;
    std::uintptr_t start = reinterpret_cast<std::uintptr_t>(source.data) + source.byte_offset;
    for (int axis = 0; source.strides != nullptr && axis < source.ndim; ++axis) {
        const std::int64_t stride = shape[axis] > 1 && !shape.contains(0) ? source.strides[axis] : 1;
        if (stride == INT64_MIN) fail("axis ", axis, " has a stride of ", stride);
        options.strides.push_back(std::abs(stride));
        if (stride >= 0) continue;
        reversed.push_back(axis);
        start -= static_cast<std::uintptr_t>(shape[axis] - 1) * std::abs(stride) * size_of(dtype);
    }
    return {from_blob(reinterpret_cast<void*>(start), dtype, shape, options), reversed};
}

/// Whether the result must be a copy. Throws if it must and may not.
bool needs_copy(const Borrowed& memory, std::uint64_t flags, const DlpackOptions& options) {
    if (options.copy == true) return true;
    const bool is_read_only = (flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
    if (!is_read_only && memory.reversed.empty()) return false;
    const std::string obstacle = is_read_only ? "the tensor is read-only"
                                              : text_of("the tensor has negative strides along axes ", memory.reversed);
    if (options.copy == false) fail(obstacle, ", so it cannot be shared; allow a copy");
    // Nobody else would have seen a write to memory that is read-only, or that the producer has copied for us.
    if (!is_read_only && (flags & DLPACK_FLAG_BITMASK_IS_COPIED) == 0) {
        internal::log(TENON_LOG_WARNING,
                      text_of("from_dlpack: ", obstacle, ", so it is copied, and writes will not be ",
                              "shared; pass {.copy = true} if that is meant"));
    }
    return true;
}

template <class Managed>
Tensor imported(Managed* managed, std::uint64_t flags, const DlpackOptions& options) {
    // Ownership passes only once nothing can throw.
    const auto owner = std::make_shared<std::shared_ptr<Managed>>();
    const Borrowed memory = borrow(managed->dl_tensor, owner);
    const bool is_copied = needs_copy(memory, flags, options);
    await_other_libraries(memory.tensor.device());
    Tensor tensor = is_copied ? flip(memory.tensor, memory.reversed) : memory.tensor;
    owner->reset(managed, [](Managed* self) {
        if (self->deleter != nullptr) self->deleter(self);
    });
    return tensor;
}

}  // namespace

DLManagedTensor* to_dlpack(const Tensor& tensor) {
    return exported<DLManagedTensor>(tensor);
}

DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& tensor) {
    auto* managed = exported<DLManagedTensorVersioned>(tensor);
    managed->version = {major_version, 0};
    return managed;
}

Tensor from_dlpack(DLManagedTensor* managed, const DlpackOptions& options) {
    return named("from_dlpack", [&] {
        if (managed == nullptr) fail("the pointer is null");
        return imported(managed, 0, options);
    });
}

Tensor from_dlpack(DLManagedTensorVersioned* managed, const DlpackOptions& options) {
    return named("from_dlpack", [&] {
        if (managed == nullptr) fail("the pointer is null");
        if (managed->version.major != major_version)
            fail("the struct is of DLPack ", managed->version.major, ", and only version ", major_version, " is known");
        return imported(managed, managed->flags, options);
    });
}

}  // namespace tenon
