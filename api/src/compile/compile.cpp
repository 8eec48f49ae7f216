#include <tenon/compile.hpp>

#include "compile/call_recorder.hpp"
#include "layers.hpp"

namespace tenon::internal {

void run_unrecorded(const std::function<void()>& work) {
    const Recorder::Pause pause;
    work();
}

CompiledGraphs::CompiledGraphs() : cache_(std::make_shared<GraphCache>(layer_passes)) {}

CompileStats CompiledGraphs::stats() const {
    const GraphCache::Stats stats = cache_->stats();
    return {stats.compilations, stats.eager_kernels, stats.kernels, stats.scratch_bytes};
}

std::string CompiledGraphs::describe() const {
    return cache_->describe();
}

CompiledCall::CompiledCall(const CompiledGraphs& graphs) {
    if (Recorder::active() == nullptr && !is_decomposing()) recorder_ = &CallRecorder::begin(*graphs.cache_);
}

void CompiledCall::note_tensor(const Tensor& tensor) {
    if (recorder_ != nullptr && tensor.defined() && tensor.array().storage())
        recorder_->note_argument(*tensor.array().storage());
}

void CompiledCall::finish() {
    if (recorder_ != nullptr) std::exchange(recorder_, nullptr)->end();
}

}  // namespace tenon::internal
