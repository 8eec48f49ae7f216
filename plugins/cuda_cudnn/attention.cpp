// cuDNN's fused attention, both ways. Its graphs have dozens of nodes and change between versions, so cudnn-frontend
// builds them. That library is slow to compile, and no other file includes it.
#include <cudnn_frontend.h>

#include "kernels.hpp"
#include "runtime/image.hpp"

namespace tenon::cudnn {
namespace {

namespace frontend = cudnn_frontend;
using GraphTensor = std::shared_ptr<frontend::graph::Tensor_attributes>;

enum Input { query_in, key_in, value_in, mask_in, seed_in, result_in, logsumexp_in, grad_in };

/// Compiling an engine takes about a second, which shorter sequences would not earn back.
constexpr std::int64_t shortest_sequence = 16;

/// Beyond those of the operands.
constexpr std::int64_t first_length_id = 100;

/// While a graph is built, any refusal only means that another kernel should be asked.
void require_good(const frontend::error_t& status) {
    if (status.is_bad()) throw Unsupported(frontend::error_t(status).get_message());
}

class AttentionPlan : public Plan {
public:
    explicit AttentionPlan(const Problem& problem) : libraries_(Libraries::of(problem)) {
        graph_
            .set_io_data_type(problem.input(query_in).dtype == DType::f16 ? frontend::DataType_t::HALF
                                                                          : frontend::DataType_t::BFLOAT16)
            .set_intermediate_data_type(frontend::DataType_t::FLOAT)
            .set_compute_data_type(frontend::DataType_t::FLOAT);
        problem.op() == "attention" ? add_forward(problem) : add_backward(problem);

        const CudnnLease cudnn = libraries_.cudnn();
        require_good(graph_.validate());
        require_good(graph_.build_operation_graph(cudnn.handle));
        require_good(graph_.create_execution_plans({frontend::HeurMode_t::A}));
        require_good(graph_.check_support(cudnn.handle));
        require_good(graph_.build_plans(cudnn.handle));
        lengths_at_ = (graph_.get_workspace_size() + 255) / 256 * 256;
    }

    std::size_t workspace_size() const override { return lengths_at_ + lengths_.size() * length_bytes(); }

    void run(const Launch& launch) const override {
        std::unordered_map<std::int64_t, void*> addresses;
        for (const int operand : operands_) addresses.emplace(operand + 1, launch.operand(operand));
        for (std::size_t at = 0; at < lengths_.size(); ++at) {
            std::byte* lengths = launch.workspace() + lengths_at_ + at * length_bytes();
            check(cuMemsetD32Async(reinterpret_cast<CUdeviceptr>(lengths), lengths_[at], batch_,
                                   static_cast<CUstream>(launch.stream())),
                  "cuMemsetD32Async");
            addresses.emplace(first_length_id + at, lengths);
        }
        const CudnnLease cudnn = libraries_.cudnn(launch.stream());
        frontend::error_t status = graph_.execute(cudnn.handle, addresses, launch.workspace());
        if (status.is_bad()) throw std::runtime_error(status.get_message());
    }

private:
    /// Gives a tensor of the graph the layout of an operand, and that operand's number, from 1, as its id.
    void bind(frontend::graph::Tensor_attributes& tensor, int operand, TensorInfo view) {
        if (view.rank() == 3) {
            require(view.is_contiguous(), "logsumexp is strided");
            view.strides = {view.shape[1] * view.shape[2], view.shape[2], 1, 1};
            view.shape.push_back(1);
            tensor.set_data_type(frontend::DataType_t::FLOAT);
        } else {
            require(view.strides[3] == 1 && view.extent() < INT32_MAX, "a row is strided, or an operand is too large");
            for (int axis = 0; axis < 3; ++axis) {
                if (view.shape[axis] == 1) view.strides[axis] = (view.extent() + 7) / 8 * 8;
                require(view.strides[axis] > 0 && view.strides[axis] % 8 == 0,
                        "rows repeat, or are not aligned to 16 bytes");
            }
        }
        tensor.set_uid(operand + 1).set_dim(view.shape).set_stride(view.strides);
        operands_.push_back(operand);
    }

    GraphTensor input(const Problem& problem, int index) {
        frontend::graph::Tensor_attributes tensor;
        bind(tensor.set_name("input " + std::to_string(index)), index, problem.input(index));
        return graph_.tensor(tensor);
    }

    void output(const Problem& problem, int index, const GraphTensor& tensor) {
        bind(tensor->set_output(true), problem.input_count() + index, problem.output(index));
    }

    /// A tensor in the workspace that gives every sequence this length.
    GraphTensor add_length(std::int64_t length) {
        frontend::graph::Tensor_attributes tensor;
        tensor.set_name("lengths " + std::to_string(lengths_.size())).set_uid(first_length_id + std::ssize(lengths_));
        lengths_.push_back(static_cast<unsigned>(length));
        return graph_.tensor(
            tensor.set_dim({batch_, 1, 1, 1}).set_stride({1, 1, 1, 1}).set_data_type(frontend::DataType_t::INT32));
    }

    std::size_t length_bytes() const { return (batch_ * sizeof(std::int32_t) + 255) / 256 * 256; }

    template <class Options>
    static Options options_for(const Problem& problem) {
        Options options;
        options.set_name("attention").set_attn_scale(static_cast<float>(problem.real("scale")));
        return options.set_causal_mask(problem.integer("causal") != 0);
    }

    void add_forward(const Problem& problem) {
        const auto [result, logsumexp] =
            graph_.sdpa(input(problem, query_in), input(problem, key_in), input(problem, value_in),
                        options_for<frontend::graph::SDPA_attributes>(problem).set_generate_stats(true));
        output(problem, 0, result);
        output(problem, 1, logsumexp);
    }

    void add_backward(const Problem& problem) {
        require(!problem.requires_determinism(), "the query's gradient is summed with atomics");
        auto options = options_for<frontend::graph::SDPA_backward_attributes>(problem);
        // Up to 9.15, cuDNN needs a padding mask for keys that do not fill its tiles. Left to add one, cudnn-frontend
        // uploads the lengths from a temporary in each run, which a captured graph goes on reading after it is freed.
        const std::int64_t keys = problem.input(key_in).shape[2];
        if (keys % 128 != 0 && cudnnGetVersion() <= 91500) {
            batch_ = problem.input(query_in).shape[0];
            options.set_padding_mask(true).set_seq_len_q(add_length(problem.input(query_in).shape[2]));
            options.set_seq_len_kv(add_length(keys));
        }
        const auto grads = graph_.sdpa_backward(input(problem, query_in), input(problem, key_in),
                                                input(problem, value_in), input(problem, result_in),
                                                input(problem, grad_in), input(problem, logsumexp_in), options);
        for (const int index : {query_in, key_in, value_in}) output(problem, index, grads[index]);
    }

    Libraries& libraries_;
    frontend::graph::Graph graph_;
    std::vector<int> operands_;
    std::int64_t batch_ = 0;
    std::vector<unsigned> lengths_;
    std::size_t lengths_at_ = 0;
};

}  // namespace

std::unique_ptr<Plan> prepare_attention(const Problem& problem) {
    const TensorInfo query = problem.input(query_in);
    const TensorInfo value = problem.input(value_in);
    require(query.dtype == DType::bf16 || query.dtype == DType::f16, "cuDNN fuses only 16-bit attention");
    require(!problem.has_input(mask_in), "cuDNN leaves open what a query with no visible key gives");
    require(problem.real("dropout") == 0, "cuDNN draws other masks");
    require(problem.real("scale") > 0, "cuDNN takes a row's maximum before it scales");
    require(std::min(query.shape[2], value.shape[2]) >= shortest_sequence, "the sequences are short");
    require(query.shape[3] % 8 == 0 && value.shape[3] % 8 == 0, "a head's size is no multiple of 8");
    require_fits_grid(std::max(query.shape[0], query.shape[1]), "sequences or heads");
    require_aligned(problem);
    return std::make_unique<AttentionPlan>(problem);
}

}  // namespace tenon::cudnn
