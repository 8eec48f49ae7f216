#pragma once

#include <optional>

#include "elementwise/map_loop.hpp"

namespace tenon::onednn {

/// The first step of a scatter: its output starts as input 0, unless it is that.
class BaseCopy {
public:
    explicit BaseCopy(const plugin::Problem& problem) {
        if (problem.output(0).alias == 0) return;
        loop_ = MapLoop::copy({problem.input(0), 0}, {problem.output(0), problem.input_count()});
        threads_ = threads_for(loop_->work(), problem.thread_count());
    }

    void run(const plugin::Launch& launch) const {
        if (!loop_) return;
        parallel(threads_, [&](int part) { loop_->run(launch, share(loop_->tile_count(), part, threads_)); });
    }

private:
    std::optional<MapLoop> loop_;
    int threads_ = 1;
};

}  // namespace tenon::onednn
