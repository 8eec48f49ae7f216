// One recurrent layer through cuDNN. cuDNN wants all parameters in one buffer, so forward packs them, and in training
// keeps them in its opaque output, followed by cuDNN's reserve space.
#include "kernels.hpp"
#include "runtime/image.hpp"

namespace tenon::cudnn {
namespace {

/// The inputs of both ops. The backward op's outputs are numbered as the inputs whose gradients they are.
enum Input {
    x_in,
    h0_in,
    c0_in,
    lengths_in,
    parameters_in,
    y_in = 12,
    y_grad_in = 15,
    hn_grad_in,
    cn_grad_in,
    opaque_in
};
enum Output { y_out, hn_out, cn_out, opaque_out };

/// For each direction: w_ih, w_hh, b_ih and b_hh.
constexpr int parameters_per_direction = 4;

using SequenceDescriptor = Owned<cudnnRNNDataDescriptor_t, cudnnDestroyRNNDataDescriptor>;

std::size_t padded(std::size_t bytes) {
    return (bytes + 255) / 256 * 256;
}

void copy(void* target, const void* source, std::size_t bytes, const Launch& launch) {
    check(cuMemcpyDtoDAsync(reinterpret_cast<CUdeviceptr>(target), reinterpret_cast<CUdeviceptr>(source), bytes,
                            static_cast<CUstream>(launch.stream())),
          "cuMemcpyDtoDAsync");
}

SequenceDescriptor describe_sequences(DType dtype, int steps, int batch, int features) {
    auto descriptor = create<SequenceDescriptor>(cudnnCreateRNNDataDescriptor, "cudnnCreateRNNDataDescriptor");
    const std::vector<int> lengths(batch, steps);
    check(cudnnSetRNNDataDescriptor(descriptor.get(), data_type(dtype), CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED, steps,
                                    batch, features, lengths.data(), nullptr),
          "cudnnSetRNNDataDescriptor");
    return descriptor;
}

/// What both ops know of the layer.
class LayerPlan : public Plan {
protected:
    /// A stretch of a parameter, and its place among the packed ones.
    struct Piece {
        int operand;
        std::size_t offset;
        std::size_t packed_offset;
        std::size_t bytes;
    };

    LayerPlan(const Problem& problem, bool is_training)
        : libraries(Libraries::of(problem)), mode(is_training ? CUDNN_FWD_MODE_TRAINING : CUDNN_FWD_MODE_INFERENCE) {
        require(!problem.has_input(lengths_in), "cuDNN needs the lengths on the host");
        require_aligned(problem);
        for (int at = 0; at < problem.input_count(); ++at)
            require(!problem.has_input(at) || problem.input(at).is_contiguous(), "an input is strided");
        for (int at = 0; at < problem.output_count(); ++at)
            require(!problem.has_output(at) || problem.output(at).is_contiguous(), "an output is strided");

        const TensorInfo x = problem.input(x_in);
        require_fits_grid(std::max(x.shape[0], x.shape[1]), "steps or sequences");
        TensorInfo state = problem.input(h0_in);
        const std::vector<int> sizes =
            narrowed({x.shape[0], x.shape[1], x.shape[2], state.shape[2], x.numel(), 4 * x.shape[0] * state.numel()});
        const int directions = static_cast<int>(state.shape[0]);
        state.strides = {state.shape[1] * state.shape[2], state.shape[2], 1};
        states = describe(state);
        inputs = describe_sequences(x.dtype, sizes[0], sizes[1], sizes[2]);
        outputs = describe_sequences(x.dtype, sizes[0], sizes[1], directions * sizes[3]);

        const CudnnLease cudnn = libraries.cudnn();
        describe_layer(problem, cudnn.handle, sizes[2], sizes[3], directions);
        check(cudnnGetRNNWeightSpaceSize(cudnn.handle, layer.get(), &packed_bytes), "cudnnGetRNNWeightSpaceSize");
        check(cudnnGetRNNTempSpaceSizes(cudnn.handle, layer.get(), mode, inputs.get(), &scratch_bytes, &reserve_bytes),
              "cudnnGetRNNTempSpaceSizes");
        for (int direction = 0; direction < directions; ++direction) find_pieces(problem, cudnn.handle, direction);
    }

    Libraries& libraries;
    cudnnForwardMode_t mode;
    Owned<cudnnDropoutDescriptor_t, cudnnDestroyDropoutDescriptor> no_dropout;
    Owned<cudnnRNNDescriptor_t, cudnnDestroyRNNDescriptor> layer;
    SequenceDescriptor inputs;
    SequenceDescriptor outputs;
    TensorDescriptor states;
    std::vector<Piece> pieces;
    std::size_t packed_bytes = 0;
    std::size_t scratch_bytes = 0;
    std::size_t reserve_bytes = 0;

private:
    void describe_layer(const Problem& problem, cudnnHandle_t handle, int features, int hidden, int directions) {
        const std::string_view cell = problem.text("cell");
        const DType dtype = problem.input(x_in).dtype;
        const bool is_narrow = compute_type(dtype) != dtype;
        const cudnnMathType_t math = is_narrow               ? CUDNN_TENSOR_OP_MATH
                                     : problem.allows_tf32() ? CUDNN_DEFAULT_MATH
                                                             : CUDNN_FMA_MATH;
        no_dropout = create<decltype(no_dropout)>(cudnnCreateDropoutDescriptor, "cudnnCreateDropoutDescriptor");
        check(cudnnSetDropoutDescriptor(no_dropout.get(), handle, 0, nullptr, 0, 0), "cudnnSetDropoutDescriptor");
        layer = create<decltype(layer)>(cudnnCreateRNNDescriptor, "cudnnCreateRNNDescriptor");
        check(cudnnSetRNNDescriptor_v8(layer.get(), CUDNN_RNN_ALGO_STANDARD,
                                       cell == "lstm"   ? CUDNN_LSTM
                                       : cell == "gru"  ? CUDNN_GRU
                                       : cell == "tanh" ? CUDNN_RNN_TANH
                                                        : CUDNN_RNN_RELU,
                                       problem.has_input(parameters_in + 2) ? CUDNN_RNN_DOUBLE_BIAS : CUDNN_RNN_NO_BIAS,
                                       directions == 2 ? CUDNN_BIDIRECTIONAL : CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT,
                                       data_type(dtype), data_type(compute_type(dtype)), math, features, hidden, hidden,
                                       1, no_dropout.get(), CUDNN_RNN_PADDED_IO_ENABLED),
              "cudnnSetRNNDescriptor_v8");
    }

    /// cuDNN numbers the gates' matrices as PyTorch stacks them, those of the input first.
    void find_pieces(const Problem& problem, cudnnHandle_t handle, int direction) {
        const int first = parameters_in + direction * parameters_per_direction;
        const TensorInfo recurrence = problem.input(first + 1);
        const auto gates = static_cast<int>(recurrence.shape[0] / recurrence.shape[1]);
        const auto matrix = create<TensorDescriptor>(cudnnCreateTensorDescriptor, "cudnnCreateTensorDescriptor");
        const auto vector = create<TensorDescriptor>(cudnnCreateTensorDescriptor, "cudnnCreateTensorDescriptor");
        // cuDNN only adds offsets to this address.
        constexpr std::uintptr_t base = 1 << 20;
        for (int which = 0; which < parameters_per_direction && problem.has_input(first + which); ++which) {
            const std::size_t bytes = problem.input(first + which).numel() / gates * size_of(recurrence.dtype);
            for (int gate = 0; gate < gates; ++gate) {
                void* places[2] = {};
                check(cudnnGetRNNWeightParams(handle, layer.get(), direction, packed_bytes,
                                              reinterpret_cast<void*>(base), which % 2 * gates + gate, matrix.get(),
                                              &places[0], vector.get(), &places[1]),
                      "cudnnGetRNNWeightParams");
                const std::size_t place = reinterpret_cast<std::uintptr_t>(places[which / 2]) - base;
                if (gate > 0 && pieces.back().packed_offset + pieces.back().bytes == place) {
                    pieces.back().bytes += bytes;
                } else {
                    pieces.push_back({first + which, gate * bytes, place, bytes});
                }
            }
        }
    }
};

class ForwardPlan : public LayerPlan {
public:
    explicit ForwardPlan(const Problem& problem) : LayerPlan(problem, problem.integer("training") != 0) {}

    std::size_t opaque_size() const override { return is_training() ? padded(packed_bytes) + reserve_bytes : 0; }
    std::size_t workspace_size() const override { return padded(scratch_bytes) + (is_training() ? 0 : packed_bytes); }

    void run(const Launch& launch) const override {
        std::byte* packed = is_training() ? launch.output(opaque_out) : launch.workspace() + padded(scratch_bytes);
        for (const Piece& piece : pieces)
            copy(packed + piece.packed_offset, launch.input(piece.operand) + piece.offset, piece.bytes, launch);
        const CudnnLease cudnn = libraries.cudnn(launch.stream());
        check(cudnnRNNForward(cudnn.handle, layer.get(), mode, nullptr, inputs.get(), launch.input(x_in), outputs.get(),
                              launch.output(y_out), states.get(), launch.input(h0_in), launch.output(hn_out),
                              states.get(), launch.input(c0_in), launch.output(cn_out), packed_bytes, packed,
                              scratch_bytes, launch.workspace(), is_training() ? reserve_bytes : 0,
                              is_training() ? packed + padded(packed_bytes) : nullptr),
              "cudnnRNNForward");
    }

private:
    bool is_training() const { return mode == CUDNN_FWD_MODE_TRAINING; }
};

class BackwardPlan : public LayerPlan {
public:
    explicit BackwardPlan(const Problem& problem) : LayerPlan(problem, true) {}

    std::size_t workspace_size() const override { return padded(scratch_bytes) + padded(packed_bytes) + reserve_bytes; }

    void run(const Launch& launch) const override {
        const std::byte* packed = launch.input(opaque_in);
        std::byte* packed_grads = launch.workspace() + padded(scratch_bytes);
        // cuDNN overwrites the reserve space, which a second backward pass would need again.
        std::byte* reserve = packed_grads + padded(packed_bytes);
        copy(reserve, packed + padded(packed_bytes), reserve_bytes, launch);
        check(cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(packed_grads), 0, packed_bytes,
                              static_cast<CUstream>(launch.stream())),
              "cuMemsetD8Async");

        const CudnnLease cudnn = libraries.cudnn(launch.stream());
        check(cudnnRNNBackwardData_v8(cudnn.handle, layer.get(), nullptr, outputs.get(), launch.input(y_in),
                                      launch.input(y_grad_in), inputs.get(), launch.output(x_in), states.get(),
                                      launch.input(h0_in), launch.input(hn_grad_in), launch.output(h0_in), states.get(),
                                      launch.input(c0_in), launch.input(cn_grad_in), launch.output(c0_in), packed_bytes,
                                      packed, scratch_bytes, launch.workspace(), reserve_bytes, reserve),
              "cudnnRNNBackwardData_v8");
        check(cudnnRNNBackwardWeights_v8(cudnn.handle, layer.get(), CUDNN_WGRAD_MODE_ADD, nullptr, inputs.get(),
                                         launch.input(x_in), states.get(), launch.input(h0_in), outputs.get(),
                                         launch.input(y_in), packed_bytes, packed_grads, scratch_bytes,
                                         launch.workspace(), reserve_bytes, reserve),
              "cudnnRNNBackwardWeights_v8");
        for (const Piece& piece : pieces)
            copy(launch.output(piece.operand) + piece.offset, packed_grads + piece.packed_offset, piece.bytes, launch);
    }
};

}  // namespace

std::unique_ptr<Plan> prepare_recurrent(const Problem& problem) {
    return std::make_unique<ForwardPlan>(problem);
}

std::unique_ptr<Plan> prepare_recurrent_backward(const Problem& problem) {
    require(problem.has_input(opaque_in), "another kernel ran the forward op");
    return std::make_unique<BackwardPlan>(problem);
}

}  // namespace tenon::cudnn
