// A matmul or convolution and the map after it, which runs on each block of the result while that is in the cache, and
// in place where it can. Only a tensor that is added to a convolution can be oneDNN's post-op instead: those know few
// programs, and their relu loses NaN.
#include "blockwise_plan.hpp"
#include "region_parts.hpp"
#include "runtime/kernels.hpp"

namespace tenon::onednn {
namespace {

class EpiloguePlan : public Plan {
public:
    /// `memory` has a place for every value.
    EpiloguePlan(const Region& region, std::unique_ptr<BlockwisePlan> product, int column_axis, RegionMemory memory)
        : memory_(std::move(memory)),
          product_(std::move(product)),
          operands_(region.steps()[0], *product_, memory_),
          map_(region.steps()[1], column_axis, product_->threads(), memory_) {}

    std::size_t workspace_size() const override { return memory_.workspace_size(); }

    void run(const Launch& launch) const override {
        for (int part = 0; part < product_->threads(); ++part) map_.start(launch, part);
        const auto finished = [&](int part, Range rows, Range columns) { map_.run(launch, part, rows, columns); };
        MatrixView beside[BlockMap::most_operands];
        product_->run_blocks(StepLaunch(operands_, memory_, launch),
                             {finished, map_.matrices_beside(operands_.values.back(), launch, beside)});
    }

private:
    RegionMemory memory_;
    std::unique_ptr<BlockwisePlan> product_;
    StepOperands operands_;
    StepMap map_;
};

class PostOpPlan : public Plan {
public:
    PostOpPlan(const Problem& region, const Region::Step& step, std::unique_ptr<Plan> convolution)
        : memory_(region), convolution_(std::move(convolution)), operands_(step, *convolution_, memory_) {}

    std::size_t workspace_size() const override { return memory_.workspace_size(); }
    void run(const Launch& launch) const override { convolution_->run(StepLaunch(operands_, memory_, launch)); }

private:
    RegionMemory memory_;
    std::unique_ptr<Plan> convolution_;
    StepOperands operands_;
};

std::unique_ptr<Plan> plan_epilogue(const Problem& problem, std::optional<GemmLibrary> library) {
    const FusedParts parts(problem);
    const bool convolves = parts.is_forward_convolution() && !library;
    if (!parts.is_epilogue() || (!convolves && !parts.is_matmul())) return nullptr;

    const Region& region = parts.region;
    const Region::Step &first = *parts.product, &map = *parts.maps[0];
    const TensorInfo result = first.problem().output(0);
    const int column_axis = convolves ? 1 : result.rank() - 1;
    if (!StepMap::suits(region, map, first.outputs[0], result.shape, column_axis)) return nullptr;
    auto product =
        convolves ? prepare_blockwise_convolution(first.problem()) : prepare_blockwise_matmul(first.problem(), library);
    if (!product) return nullptr;

    RegionMemory memory(problem);
    memory.place_outputs(map);
    memory.share_with_output(first.outputs[0], result, map);
    memory.place_outputs(first);
    return std::make_unique<EpiloguePlan>(region, std::move(product), column_axis, std::move(memory));
}

}  // namespace

std::unique_ptr<Plan> prepare_post_op(const Problem& problem) {
    const FusedParts parts(problem);
    if (!parts.is_epilogue() || !parts.is_forward_convolution() || problem.output_count() != 1 ||
        problem.output(0).alias >= 0)
        return nullptr;
    const Region::Step &first = *parts.product, &map = *parts.maps[0];
    const std::optional<KnownMap::Ending> ending = KnownMap(map).as_ending_of(first.outputs[0]);
    if (!ending || ending->has_relu || !parts.region.is_input(ending->addend) ||
        !parts.region.is_internal(first.outputs[0]) || problem.output(0).dtype != DType::f32 ||
        !has_images_of(first.problem().output(0).shape, map))
        return nullptr;

    std::unique_ptr<Plan> convolution = prepare_convolution_with_addend(first.problem());
    if (!convolution) return nullptr;
    Region::Step both = first;
    both.outputs = {map.outputs[0], ending->addend};
    return std::make_unique<PostOpPlan>(problem, both, std::move(convolution));
}

std::unique_ptr<Plan> prepare_epilogue(const Problem& problem) {
    return plan_epilogue(problem, std::nullopt);
}

std::unique_ptr<Plan> prepare_epilogue_by(const Problem& problem, GemmLibrary library) {
    return plan_epilogue(problem, library);
}

}  // namespace tenon::onednn
