#include "loaded_recipe.hpp"

namespace tenon::cuda_custom {
namespace {

// The sizes of the arrays that `run` keeps on its stack.
constexpr std::size_t most_bindings = 1024;
constexpr std::size_t most_parameters = 8;
constexpr std::size_t most_tensor_maps = 8;
constexpr std::size_t most_tensor_axes = 5;

constexpr i64 largest_portable_cluster = 8;

u64 resolve(const Binding& binding, const Launch& launch) {
    const auto index = static_cast<int>(binding.value);
    switch (binding.kind) {
        case Binding::Kind::operand: return reinterpret_cast<u64>(launch.operand(index));
        case Binding::Kind::workspace: return reinterpret_cast<u64>(launch.workspace() + binding.value);
        case Binding::Kind::errors: return reinterpret_cast<u64>(launch.raw().error_record);
        case Binding::Kind::immediate: {
            u64 bits = 0;
            std::memcpy(&bits, launch.operand(index), sizeof bits);
            return bits;
        }
        default: return 0;
    }
}

CUtensorMapDataType element_type(const TensorView& view) {
    if (view.rounds_to_tf32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
    switch (size_of(view.dtype)) {
        case 1: return CU_TENSOR_MAP_DATA_TYPE_UINT8;
        case 2: return CU_TENSOR_MAP_DATA_TYPE_UINT16;
        case 4: return CU_TENSOR_MAP_DATA_TYPE_UINT32;
        default: return CU_TENSOR_MAP_DATA_TYPE_UINT64;
    }
}

CUtensorMapSwizzle swizzle_of(const TensorView& view) {
    switch (view.swizzle_bytes) {
        case 32: return CU_TENSOR_MAP_SWIZZLE_32B;
        case 64: return CU_TENSOR_MAP_SWIZZLE_64B;
        case 128: return CU_TENSOR_MAP_SWIZZLE_128B;
        default: return CU_TENSOR_MAP_SWIZZLE_NONE;
    }
}

void encode(CUtensorMap& map, const TensorView& view, const Launch& launch) {
    cuuint64_t shape[most_tensor_axes];
    cuuint64_t stride_bytes[most_tensor_axes];
    cuuint32_t box[most_tensor_axes];
    cuuint32_t steps[most_tensor_axes];
    for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
        shape[axis] = view.shape[axis];
        stride_bytes[axis] = view.strides[axis] * size_of(view.dtype);
        steps[axis] = view.steps.empty() ? 1 : static_cast<cuuint32_t>(view.steps[axis]);
        box[axis] = static_cast<cuuint32_t>(view.box[axis]) * steps[axis];
    }
    check(cuTensorMapEncodeTiled(&map, element_type(view), static_cast<cuuint32_t>(view.shape.size()),
                                 reinterpret_cast<void*>(resolve(view.address, launch)), shape, stride_bytes + 1, box,
                                 steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of(view),
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
          "describing a tensor to the GPU");
}

/// Plans share functions, so this sets limits that suit them all.
void raise_limits(CUfunction function, const Step& step, const Gpu& gpu) {
    if (step.cluster_size > largest_portable_cluster) {
        check(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1),
              "allowing large clusters");
    }
    if (step.shared_bytes == 0) return;
    int static_bytes = 0;
    check(cuFuncGetAttribute(&static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function), "querying a kernel");
    check(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                             static_cast<int>(gpu.shared_bytes) - static_bytes),
          "reserving shared memory");
}

bool is_capturing(CUstream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    check(cuStreamIsCapturing(stream, &status), "querying a capture");
    return status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

void start(CUfunction function, const Step& step, void** parameters, CUstream stream, const Gpu& gpu) {
    CUlaunchAttribute attributes[2];
    unsigned count = 0;
    if (step.cluster_size > 1) {
        attributes[count].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
        attributes[count++].value.clusterDim = {static_cast<unsigned>(step.cluster_size), 1, 1};
    }
    if (step.is_cooperative) {
        attributes[count].id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
        attributes[count++].value.cooperative = 1;
    } else if (gpu.architecture >= 90 && is_capturing(stream)) {
        attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;  // see await_earlier_kernels
        attributes[count++].value.programmaticStreamSerializationAllowed = 1;
    }
    const CUlaunchConfig config{.gridDimX = static_cast<unsigned>(step.blocks),
                                .gridDimY = 1,
                                .gridDimZ = 1,
                                .blockDimX = static_cast<unsigned>(step.threads),
                                .blockDimY = 1,
                                .blockDimZ = 1,
                                .sharedMemBytes = static_cast<unsigned>(step.shared_bytes),
                                .hStream = stream,
                                .attrs = attributes,
                                .numAttrs = count};
    check(cuLaunchKernelEx(&config, function, parameters, nullptr), "launching a kernel");
}

}  // namespace

LoadedRecipe::LoadedRecipe(Recipe recipe, CudaDevice& device) : recipe_(std::move(recipe)), device_(device) {
    for (const Step& step : recipe_.steps) {
        if (step.buffers.size() > most_bindings || step.parameters.size() + 2 > most_parameters ||
            step.tensor_maps.size() > most_tensor_maps) {
            throw std::invalid_argument(step.entry + " has too many operands for one kernel");
        }
        for (const TensorView& view : step.tensor_maps) {
            if (view.shape.size() > most_tensor_axes) throw std::invalid_argument(step.entry + " has too many axes");
        }
    }
}

void LoadedRecipe::load() {
    std::vector<CUfunction> functions;
    for (const Step& step : recipe_.steps) {
        functions.push_back(step.routine ? nullptr : device_.function(step.source, step.entry.c_str()));
        raise_limits(functions.back(), step, device_.gpu());
    }
    functions_ = std::move(functions);
    for (Step& step : recipe_.steps) std::string().swap(step.source);
}

void LoadedRecipe::run(const Launch& launch) const {
    u64 buffers[most_bindings];
    CUtensorMap maps[most_tensor_maps];
    void* parameters[most_parameters];
    parameters[0] = buffers;
    for (std::size_t at = 0; at < recipe_.steps.size(); ++at) {
        const Step& step = recipe_.steps[at];
        for (std::size_t each = 0; each < step.buffers.size(); ++each)
            buffers[each] = resolve(step.buffers[each], launch);
        if (step.routine) {
            step.routine(buffers, launch.stream());
            continue;
        }
        for (std::size_t each = 0; each < step.parameters.size(); ++each) {
            parameters[each + 1] = const_cast<u64*>(step.parameters[each].data());
        }
        for (std::size_t each = 0; each < step.tensor_maps.size(); ++each)
            encode(maps[each], step.tensor_maps[each], launch);
        parameters[step.parameters.size() + 1] = maps;
        start(functions_.at(at), step, parameters, static_cast<CUstream>(launch.stream()), device_.gpu());
    }
}

}  // namespace tenon::cuda_custom
