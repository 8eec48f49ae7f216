// bf16 products through oneDNN, on a processor that has instructions for them. They sum in f32 and round once. Any
// other layout or processor is left to matmul.cpp, which widens the operands.
#include <tenon/plugin/loop.hpp>

#include "runtime/kernels.hpp"
#include "runtime/onednn_engine.hpp"
#include "runtime/threads.hpp"

namespace tenon::onednn {
namespace {

using Descriptor = dnnl::memory::desc;

/// Less work than this does not repay making a primitive.
constexpr double least_multiply_adds = 1 << 14;

class Bf16Plan : public Plan {
public:
    Bf16Plan(const dnnl::matmul::primitive_desc& description, bool has_bias, int threads)
        : description_(description), matmul_(description), has_bias_(has_bias), threads_(threads) {}

    std::size_t workspace_size() const override { return description_.scratchpad_desc().get_size(); }

    void run(const Launch& launch) const override {
        const LibraryThreads threads(threads_);
        std::unordered_map<int, dnnl::memory> arguments{
            {DNNL_ARG_SRC, {description_.src_desc(), engine(), launch.operand(0)}},
            {DNNL_ARG_WEIGHTS, {description_.weights_desc(), engine(), launch.operand(1)}},
            {DNNL_ARG_DST, {description_.dst_desc(), engine(), launch.output(0)}},
            {DNNL_ARG_SCRATCHPAD, {description_.scratchpad_desc(), engine(), launch.workspace()}}};
        if (has_bias_) arguments[DNNL_ARG_BIAS] = {description_.bias_desc(), engine(), launch.operand(2)};
        matmul_.execute(dnnl::stream(engine()), arguments);
    }

private:
    dnnl::matmul::primitive_desc description_;
    dnnl::matmul matmul_;
    bool has_bias_;
    int threads_;
};

/// Empty unless the matrices have no gaps, and are row-major or, if that is allowed, transposed.
Descriptor matrices_of(TensorInfo tensor, bool may_be_transposed) {
    const Dims shape = tensor.shape;
    if (tensor.is_contiguous()) return {shape, dnnl::memory::data_type::bf16, row_major_strides(shape)};
    std::swap(tensor.shape.end()[-2], tensor.shape.back());
    std::swap(tensor.strides.end()[-2], tensor.strides.back());
    if (!may_be_transposed || !tensor.is_contiguous()) return {};
    Dims strides = row_major_strides(tensor.shape);
    std::swap(strides.end()[-2], strides.back());
    return {shape, dnnl::memory::data_type::bf16, strides};
}

}  // namespace

std::unique_ptr<Plan> prepare_bf16_matmul(const Problem& problem) {
    const TensorInfo output = problem.output(0);
    const double multiply_adds =
        static_cast<double>(output.numel()) * static_cast<double>(problem.input(0).shape.back());
    if (!has_native_bf16() || output.rank() > 4 || multiply_adds < least_multiply_adds) return nullptr;
    // A few rows are bound by reading the weight, which matmul.cpp does once and in place.
    if (output.shape.end()[-2] <= 4) return nullptr;
    const Descriptor a = matrices_of(problem.input(0), true), b = matrices_of(problem.input(1), true);
    const Descriptor c = matrices_of(output, false);
    const bool has_bias = problem.has_input(2);
    if (a.is_zero() || b.is_zero() || c.is_zero() || (has_bias && !problem.input(2).is_contiguous())) return nullptr;
    const Descriptor bias = has_bias ? matrices_of({DType::bf16, {1, output.shape[1]}, {0, 1}}, false) : Descriptor();

    const int thread_count = threads_for(multiply_adds, problem.thread_count());
    const LibraryThreads threads(thread_count);
    const dnnl::matmul::primitive_desc description(engine(), a, b, bias, c, attributes(), true);
    if (!description || std::string_view(description.impl_info_str()).starts_with("ref")) return nullptr;
    return std::make_unique<Bf16Plan>(description, has_bias, thread_count);
}

}  // namespace tenon::onednn
