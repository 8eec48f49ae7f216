// Matmuls and convolutions that hand over each block of their result while it is still in the cache.
#pragma once

#include <tenon/plugin/kernel.hpp>

#include <functional>
#include <optional>

#include "matmul/matrix_view.hpp"

namespace tenon::onednn {

/// The result is seen as a dense matrix, whose columns are a matmul's own or a convolution's channels.
class BlockwisePlan : public plugin::Plan {
public:
    struct Epilogue {
        /// Called once for each block, by the thread numbered `part` that has written it.
        std::function<void(int part, Range rows, Range columns)> finished;
        /// Matrices of the result's shape that it reads or writes, which a product may fetch while it computes.
        std::span<const MatrixView> beside;
    };

    virtual int threads() const = 0;
    virtual void run_blocks(const plugin::Launch& launch, const Epilogue& epilogue) const = 0;

    void run(const plugin::Launch& launch) const override { run_blocks(launch, {}); }
};

enum class GemmLibrary;

/// Each returns null for a problem that it cannot run in that way, or for a `library` that is not worth timing.
std::unique_ptr<BlockwisePlan> prepare_blockwise_matmul(const plugin::Problem& problem,
                                                        std::optional<GemmLibrary> library);
std::unique_ptr<BlockwisePlan> prepare_blockwise_convolution(const plugin::Problem& problem);

}  // namespace tenon::onednn
