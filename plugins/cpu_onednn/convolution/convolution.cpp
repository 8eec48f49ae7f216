// Convolution and its two gradients through oneDNN's direct kernels, bound by the FMA units. Images stay channels-last,
// and the weights are reordered through the workspace into the layout that the kernel asks for. With plain weights
// oneDNN would silently take a reference kernel, over a hundred times slower.
#include <tenon/plugin/loop.hpp>

#include "fusion/blockwise_plan.hpp"
#include "runtime/kernels.hpp"
#include "runtime/onednn_engine.hpp"

namespace tenon::onednn {
namespace {

using Descriptor = dnnl::memory::desc;

dnnl::memory::data_type type_of(const TensorInfo& tensor) {
    return tensor.dtype == DType::bf16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

Dims channels_last_strides(Dims shape) {
    std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
    Dims strides = row_major_strides(shape);
    std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
    return strides;
}

/// The tensors of the forward convolution, and which operand of this op each one, or its gradient, is.
struct Operands {
    enum Direction { forward, backward_data, backward_weight };

    Direction direction;
    int image_index;
    int weight_index;
    int result_index;
    bool has_bias;
    TensorInfo image;
    TensorInfo weight;
    TensorInfo result;
    /// Whether the operand after the result is added to it.
    bool has_addend = false;
};

Operands operands_of(const Problem& problem) {
    Operands all{Operands::forward, 0, 1, problem.input_count(), problem.has_input(2)};
    if (problem.op() == "convolution_backward_data") all = {Operands::backward_data, 2, 1, 0, false};
    if (problem.op() == "convolution_backward_weight") all = {Operands::backward_weight, 1, 2, 0, false};
    const auto tensor = [&](int index) {
        return index < problem.input_count() ? problem.input(index) : problem.output(0);
    };
    all.image = tensor(all.image_index);
    all.weight = tensor(all.weight_index);
    all.result = tensor(all.result_index);
    return all;
}

Descriptor weight_descriptor(const TensorInfo& weight, std::int64_t groups) {
    Dims shape = weight.shape;
    Dims strides = weight.is_channels_last() ? channels_last_strides(shape) : row_major_strides(shape);
    if (groups > 1) {
        shape[0] /= groups;
        strides.insert(strides.begin(), strides[0] * shape[0]);
        shape.insert(shape.begin(), groups);
    }
    return {shape, type_of(weight), strides};
}

/// Empty if oneDNN has no kernel.
dnnl::primitive_desc describe(const Problem& problem, const Operands& all, const Dims& weight_shape) {
    const auto type = type_of(all.image);
    const Descriptor image(all.image.shape, type, channels_last_strides(all.image.shape));
    const Descriptor result(all.result.shape, type, channels_last_strides(all.result.shape));
    const Descriptor weight(weight_shape, type, dnnl::memory::format_tag::any);
    const Descriptor bias = all.has_bias ? Descriptor({all.weight.shape[0]}, type, Dims{1}) : Descriptor();
    const Dims stride = problem.integers("stride"), padding = problem.integers("padding");
    Dims gaps = problem.integers("dilation");
    for (std::int64_t& gap : gaps) --gap;
    dnnl::post_ops post_ops;
    if (all.has_addend) post_ops.append_binary(dnnl::algorithm::binary_add, result);
    dnnl::primitive_attr with_post_ops = attributes();
    with_post_ops.set_post_ops(post_ops);
    constexpr auto direct = dnnl::algorithm::convolution_direct;
    const dnnl::convolution_forward::primitive_desc forward(engine(), dnnl::prop_kind::forward_training, direct, image,
                                                            weight, bias, result, stride, gaps, padding, padding,
                                                            with_post_ops, true);
    if (!forward || all.direction == Operands::forward) return forward;
    if (all.direction == Operands::backward_data) {
        return dnnl::convolution_backward_data::primitive_desc(engine(), direct, image, weight, result, stride, gaps,
                                                               padding, padding, forward, attributes(), true);
    }
    return dnnl::convolution_backward_weights::primitive_desc(engine(), direct, image, weight, result, stride, gaps,
                                                              padding, padding, forward, attributes(), true);
}

class ConvolutionPlan : public Plan {
public:
    ConvolutionPlan(const Operands& all, const dnnl::primitive_desc& description, const Descriptor& weight, int threads)
        : convolution_(description), threads_(threads), writes_weight_(all.direction == Operands::backward_weight) {
        const bool writes_image = all.direction == Operands::backward_data;
        add_argument(description, writes_image ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC, all.image_index);
        add_argument(description, all.direction == Operands::forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST,
                     all.result_index);
        if (all.has_bias) add_argument(description, DNNL_ARG_BIAS, 2);
        if (all.has_addend) {
            arguments_.push_back(
                {DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1, description.dst_desc(), all.result_index + 1});
        }

        const int weight_name = writes_weight_ ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS;
        const Descriptor packed = description.query_md(dnnl::query::exec_arg_md, weight_name);
        const Argument ours{writes_weight_ ? DNNL_ARG_TO : DNNL_ARG_FROM, weight, all.weight_index};
        const Argument theirs = in_workspace(writes_weight_ ? DNNL_ARG_FROM : DNNL_ARG_TO, packed);
        arguments_.push_back({weight_name, packed, theirs.launch_index, theirs.workspace_offset});

        const dnnl::reorder::primitive_desc reorder(engine(), writes_weight_ ? packed : weight, engine(),
                                                    writes_weight_ ? weight : packed, attributes());
        reorder_ = dnnl::reorder(reorder);
        reorder_arguments_ = {ours, theirs, in_workspace(DNNL_ARG_SCRATCHPAD, reorder.scratchpad_desc())};
        arguments_.push_back(in_workspace(DNNL_ARG_SCRATCHPAD, description.scratchpad_desc()));
    }

    std::size_t workspace_size() const override { return workspace_size_; }

    void run(const Launch& launch) const override {
        const LibraryThreads threads(threads_);
        const dnnl::stream stream(engine());
        if (!writes_weight_) execute(reorder_, reorder_arguments_, launch, stream);
        execute(convolution_, arguments_, launch, stream);
        if (writes_weight_) execute(reorder_, reorder_arguments_, launch, stream);
    }

    /// The bytes at the end of the workspace that each thread needs for itself in `run_slab`.
    std::size_t scratch_size() const { return workspace_size_ - arguments_.back().workspace_offset; }

    void pack_weight(const Launch& launch) const {
        const LibraryThreads threads(threads_);
        execute(reorder_, reorder_arguments_, launch, dnnl::stream(engine()));
    }

    /// The forward convolution of the `slab`th batch of this size, after `pack_weight`, on thread `part`.
    void run_slab(const Launch& launch, std::int64_t slab, int part) const {
        const LibraryThreads threads(threads_);
        execute(convolution_, arguments_, launch, dnnl::stream(engine()), slab, part * scratch_size());
    }

private:
    /// An operand of the launch or, if `launch_index` is -1, a part of the workspace.
    struct Argument {
        int name;
        Descriptor descriptor;
        int launch_index = -1;
        std::size_t workspace_offset = 0;
    };

    void add_argument(const dnnl::primitive_desc& description, int name, int launch_index) {
        arguments_.push_back({name, description.query_md(dnnl::query::exec_arg_md, name), launch_index});
    }

    Argument in_workspace(int name, const Descriptor& descriptor) {
        const std::size_t offset = workspace_size_;
        workspace_size_ += round_up(static_cast<std::int64_t>(descriptor.get_size()), 64);
        return {name, descriptor, -1, offset};
    }

    static void execute(const dnnl::primitive& primitive, const std::vector<Argument>& arguments, const Launch& launch,
                        const dnnl::stream& stream, std::int64_t slab = 0, std::size_t scratch_offset = 0) {
        std::unordered_map<int, dnnl::memory> memories;
        for (const auto& [name, descriptor, index, offset] : arguments) {
            std::byte* data = index < 0 ? launch.workspace() + offset : launch.operand(index);
            if (name == DNNL_ARG_SRC || name == DNNL_ARG_DST) data += slab == 0 ? 0 : slab * descriptor.get_size();
            if (name == DNNL_ARG_SCRATCHPAD) data += scratch_offset;
            memories.emplace(name, dnnl::memory(descriptor, engine(), data));
        }
        primitive.execute(stream, memories);
    }

    dnnl::primitive convolution_;
    dnnl::primitive reorder_;
    std::vector<Argument> arguments_;
    std::vector<Argument> reorder_arguments_;
    std::size_t workspace_size_ = 0;
    int threads_;
    bool writes_weight_;
};

/// oneDNN 3.12 can crash on a window that lies wholly in the padding.
bool every_window_meets_the_image(const Problem& problem, const Operands& all) {
    const Dims stride = problem.integers("stride"), padding = problem.integers("padding");
    const Dims dilation = problem.integers("dilation");
    for (std::size_t axis = 0; axis < stride.size(); ++axis) {
        for (std::int64_t output = 0; output < all.result.shape[2 + axis]; ++output) {
            const std::int64_t start = output * stride[axis] - padding[axis];
            const std::int64_t tap = start < 0 ? divide_up(-start, dilation[axis]) : 0;
            if (tap >= all.weight.shape[2 + axis] || start + tap * dilation[axis] >= all.image.shape[2 + axis])
                return false;
        }
    }
    return true;
}

bool is_narrow_and_strided(const Problem& problem, const Operands& all) {
    return all.result.shape.back() == 1 && problem.integers("stride").back() > 1;
}

bool is_usable(std::string_view implementation, const Problem& problem, const Operands& all) {
    if (implementation.find("ref") != std::string_view::npos) return false;
    // In oneDNN 3.12 these give wrong numbers for a single channel with a stride along a result that is one pixel wide.
    if (implementation.starts_with("brg") && is_narrow_and_strided(problem, all) && all.weight.shape[1] == 1)
        return false;
    // In oneDNN 3.12 this kernel overruns its scratchpad when it gathers strided pixels whose channels end mid-vector.
    const bool gathers = implementation.starts_with("jit_1x1") && std::ranges::max(problem.integers("stride")) > 1;
    return !gathers || all.weight.shape[1] % 16 == 0;
}

std::unique_ptr<ConvolutionPlan> plan_for(const Problem& problem, const Operands& all, int thread_count) {
    const LibraryThreads threads(thread_count);
    const Descriptor weight = weight_descriptor(all.weight, problem.integer("groups"));
    const dnnl::primitive_desc description = describe(problem, all, weight.get_dims());
    if (!description || !is_usable(description.impl_info_str(), problem, all)) return nullptr;
    return std::make_unique<ConvolutionPlan>(all, description, weight, thread_count);
}

/// oneDNN's weight gradients wait at barriers for all the threads that they were made for, for ever if OpenMP grants
/// fewer. So they come with a single-threaded twin.
class TeamOrSerialPlan : public Plan {
public:
    TeamOrSerialPlan(std::unique_ptr<Plan> team, std::unique_ptr<Plan> serial, int threads)
        : team_(std::move(team)), serial_(std::move(serial)), threads_(threads) {}

    std::size_t workspace_size() const override { return std::max(team_->workspace_size(), serial_->workspace_size()); }
    void run(const Launch& launch) const override { (can_start_team(threads_) ? team_ : serial_)->run(launch); }

private:
    std::unique_ptr<Plan> team_;
    std::unique_ptr<Plan> serial_;
    int threads_;
};

/// Threads share *slabs* of a few images, whose results fit in L2, and each runs a single-threaded convolution on them.
class SlabPlan : public BlockwisePlan {
public:
    SlabPlan(std::unique_ptr<ConvolutionPlan> slab, const TensorInfo& result, std::int64_t slabs, int threads)
        : slab_(std::move(slab)),
          channels_(result.shape[1]),
          slab_pixels_(result.numel() / channels_),
          slabs_(slabs),
          threads_(threads) {}

    int threads() const override { return threads_; }

    std::size_t workspace_size() const override {
        return slab_->workspace_size() + (threads_ - 1) * slab_->scratch_size();
    }

    void run_blocks(const Launch& launch, const Epilogue& epilogue) const override {
        slab_->pack_weight(launch);
        parallel(threads_, [&](int part) {
            const Range mine = share(slabs_, part, threads_);
            for (std::int64_t slab = mine.begin; slab < mine.end; ++slab) {
                slab_->run_slab(launch, slab, part);
                if (epilogue.finished)
                    epilogue.finished(part, {slab * slab_pixels_, (slab + 1) * slab_pixels_}, {0, channels_});
            }
        });
    }

private:
    std::unique_ptr<ConvolutionPlan> slab_;
    std::int64_t channels_;
    std::int64_t slab_pixels_;
    std::int64_t slabs_;
    int threads_;
};

/// With AMX, oneDNN 3.12 gives wrong numbers for a stride along a result that is one pixel wide, and can for one that
/// steps over rows.
bool has_safe_strides(const Problem& problem, const Operands& all) {
    const Dims stride = problem.integers("stride");
    return !is_narrow_and_strided(problem, all) && stride[0] <= all.weight.shape[2];
}

/// oneDNN 3.12 multiplies bf16 in pairs, and fills them up with what may be NaN: channels that are odd, volumes, and
/// the pixels of a weight's gradient. Those problems are widened to f32.
bool suits_bf16(const Problem& problem, const Operands& all) {
    return all.image.dtype == DType::bf16 && has_native_bf16() && all.direction != Operands::backward_weight &&
           all.image.rank() == 4 && problem.integer("groups") == 1 && all.weight.shape[0] % 8 == 0 &&
           all.weight.shape[1] % 8 == 0 && has_safe_strides(problem, all);
}

bool suits_onednn(const Problem& problem, const Operands& all) {
    const bool has_type = all.image.dtype == DType::f32 || suits_bf16(problem, all);
    return has_type && all.image.is_channels_last() && all.result.is_channels_last() &&
           (all.weight.is_channels_last() || all.weight.is_contiguous()) &&
           (!all.has_bias || problem.input(2).is_contiguous()) && every_window_meets_the_image(problem, all);
}

int threads_of(const Problem& problem, const Operands& all) {
    const std::int64_t filter_size = all.weight.numel() / all.weight.shape[0];
    return threads_for(static_cast<double>(all.result.numel()) * static_cast<double>(filter_size),
                       problem.thread_count());
}

}  // namespace

std::unique_ptr<BlockwisePlan> prepare_blockwise_convolution(const Problem& problem) {
    Operands all = operands_of(problem);
    if (!suits_onednn(problem, all)) return nullptr;
    const int threads = threads_of(problem, all);
    const std::int64_t images = all.image.shape[0];
    // Each slab reads all weights, so it is not made smaller than they are.
    const std::int64_t fitting = std::max<std::int64_t>(64 << 10, all.weight.numel()) / (all.result.numel() / images);
    const auto is_shared_evenly = [&](std::int64_t size) {
        return images % size == 0 && 8 * round_up(images / size, threads) <= 9 * (images / size);
    };
    std::int64_t size = std::clamp<std::int64_t>(fitting, 1, images);
    while (size > 0 && !is_shared_evenly(size)) --size;
    if (size == 0) return nullptr;
    all.image.shape[0] = all.result.shape[0] = size;
    std::unique_ptr<ConvolutionPlan> slab = plan_for(problem, all, 1);
    return slab ? std::make_unique<SlabPlan>(std::move(slab), all.result, images / size, threads) : nullptr;
}

std::unique_ptr<Plan> prepare_convolution_with_addend(const Problem& problem) {
    Operands all = operands_of(problem);
    all.has_addend = true;
    return suits_onednn(problem, all) ? plan_for(problem, all, threads_of(problem, all)) : nullptr;
}

std::unique_ptr<Plan> prepare_convolution(const Problem& problem) {
    const Operands all = operands_of(problem);
    if (!suits_onednn(problem, all)) return nullptr;
    const int threads = threads_of(problem, all);
    std::unique_ptr<Plan> plan = plan_for(problem, all, threads);
    if (!plan || threads == 1 || all.direction != Operands::backward_weight) return plan;
    std::unique_ptr<Plan> serial = plan_for(problem, all, 1);
    return serial ? std::make_unique<TeamOrSerialPlan>(std::move(plan), std::move(serial), threads) : nullptr;
}

}  // namespace tenon::onednn
