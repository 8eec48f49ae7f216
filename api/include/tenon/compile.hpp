// compile(): the same function, with its ops fused and replayed. docs/compile.md says how.
#pragma once

#include <tenon/tensor.hpp>

#include <functional>
#include <tuple>

#pragma GCC visibility push(default)
namespace tenon {

/// What a compiled or traced function has done so far.
struct CompileStats {
    /// How often a recording has been compiled.
    std::size_t recordings = 0;
    /// For the latest call: the kernels that eager code would launch, those that are left, and their scratch memory.
    std::size_t recorded_kernels = 0;
    std::size_t kernels = 0;
    std::size_t arena_bytes = 0;
};

namespace internal {

class GraphCache;
class CallRecorder;

/// Runs the ops of `work` at once, even while a function is compiled or traced.
void run_unrecorded(const std::function<void()>& work);

template <class T>
concept TupleLike = requires { std::tuple_size<T>::value; };

/// The graphs of one compiled function.
class CompiledGraphs {
public:
    CompiledGraphs();
    CompileStats stats() const;
    std::string describe() const;

private:
    friend class CompiledCall;
    std::shared_ptr<GraphCache> cache_;
};

/// Records this thread's ops from its start until `finish`. Inside another compiled or traced function it does nothing.
class CompiledCall {
public:
    explicit CompiledCall(const CompiledGraphs& graphs);
    CompiledCall(const CompiledCall&) = delete;
    CompiledCall& operator=(const CompiledCall&) = delete;

    /// Tells the tensors in an argument from weights, as far as they can be found.
    template <class T>
    void note_argument(const T& argument) {
        if constexpr (std::derived_from<T, Tensor>) {
            note_tensor(argument);
        } else if constexpr (TupleLike<T> && requires { std::get<0>(argument); }) {
            std::apply([&](const auto&... each) { (note_argument(each), ...); }, argument);
        } else if constexpr (std::same_as<T, Tensors>) {
            for (const Tensor& each : argument) note_tensor(each);
        } else if constexpr (std::same_as<T, std::optional<Tensor>>) {
            if (argument) note_tensor(*argument);
        }
    }

    /// Runs what is still waiting. Only the first call does anything.
    void finish();

private:
    void note_tensor(const Tensor& tensor);

    CallRecorder* recorder_ = nullptr;
};

}  // namespace internal

/// The result of `compile`. Copies share their plans. Threads may call one at once if they may so call the function.
template <class Function>
class Compiled {
public:
    explicit Compiled(Function function) : function_(std::move(function)) {}

    template <class... Arguments, class Result = std::invoke_result_t<Function&, Arguments...>>
    Result operator()(Arguments&&... arguments) const {
        internal::CompiledCall call(graphs_);
        try {
            (call.note_argument(arguments), ...);
            if constexpr (std::is_void_v<Result>) {
                std::invoke(function_, std::forward<Arguments>(arguments)...);
                call.finish();
            } else {
                Result result = std::invoke(function_, std::forward<Arguments>(arguments)...);
                call.finish();
                return std::forward<Result>(result);
            }
        } catch (...) {
            call.finish();  // the ops before the throw count, as they do without compile()
            throw;
        }
    }

    CompileStats stats() const { return graphs_.stats(); }

    /// The latest call's kernels, each with its operands and plugin, and the places where it had to stop for a value.
    std::string plan() const { return graphs_.describe(); }

private:
    mutable Function function_;
    internal::CompiledGraphs graphs_;
};

/// Wraps any function, such as a step of training. Every call runs it, and means what it means; but its ops wait, and
/// where they are those of an earlier call, fused kernels are replayed in their place.
template <class Function>
Compiled<Function> compile(Function function) {
    return Compiled<Function>(std::move(function));
}

}  // namespace tenon
#pragma GCC visibility pop
