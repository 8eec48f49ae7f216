#include <tenon/core/base_ops.hpp>
#include <tenon/trace.hpp>

#include <mutex>

#include "autograd/traced_gradients.hpp"
#include "compile/compiled_graph.hpp"
#include "compile/tracer.hpp"
#include "graph/text.hpp"
#include "layers.hpp"
#include "ops/random/traced_draws.hpp"

namespace tenon::internal {
namespace {

using Access = Storage::Access;

bool may_share_memory(const Storage& a, const Storage& b) {
    if (&a == &b) return true;
    if (!a.is_borrowed() && !b.is_borrowed()) return false;
    const auto start = [](const Storage& storage) { return reinterpret_cast<std::uintptr_t>(storage.own_buffer()); };
    return start(a) < start(b) + b.bytes() && start(b) < start(a) + a.bytes();
}

std::string describe_argument(const Array& array) {
    return array.defined() ? text_of(array.layout(), " on ", array.device()) : "undefined";
}

/// Backward cannot enter a replay, and must not pass one by in silence.
void forbid_backward(const Tensor& result) {
    attach({&result, 1}, {.name = "a traced function"}, [](const Saved&, List<Tensor>) -> Grads {
        fail("its results cannot be differentiated; use compile() in place of trace()");
    });
}

}  // namespace

class TracedGraph::State {
public:
    State(const Flat& examples, const std::function<Flat(Flat)>& function) : argument_numbers_(examples.numbers) {
        Tracer tracer;
        try {
            record(tracer, examples, function);
            tracer.require_no_survivors();
        } catch (...) {
            gradients_.restore();
            throw;
        }
        graph_ = std::move(tracer.graph);
        captured_ = tracer.captured;
        dispatch_ = tracer.dispatch.value_or(Dispatch::on(Backend::current()));

        accesses_.resize(graph_.buffers.size(), Access::read);
        for (const GraphNode& node : graph_.nodes)
            for_each_buffer(node.outputs, [&](std::size_t number) { accesses_[number] = Access::write; });
        ConstantInputs constants(graph_.buffers.size());
        for (std::size_t number = 0; number < constants.size(); ++number) {
            const Storage* storage = captured_[number].storage.get();
            constants[number] = storage != nullptr && !tracer.trains && !storage->is_exposed_to(Access::write);
            if (storage != nullptr) captures_.push_back({number, storage->abandonments()});
            if (graph_.buffers[number].kind == GraphBuffer::Kind::input && accesses_[number] == Access::write)
                written_inputs_.push_back(number);
        }
        const Recorder::Pause pause;
        const DispatchScope as_traced(dispatch_);
        compiled_.emplace(graph_, std::move(constants), captured_, traced_layer_passes, constant_cache_);
    }

    Flat call(const Flat& arguments) {
        check(arguments);
        require_same_captures();
        Bindings bindings = captured_;
        for (std::size_t at = 0; at < arguments_.size(); ++at) {
            if (arguments_[at].defined())
                bindings[number_of(arguments_[at])] = {arguments.tensors[at].array().storage(),
                                                       arguments.tensors[at].array().offset()};
        }
        if (!written_inputs_.empty()) require_no_sharing(bindings);
        const Arrays copies = copy_unfit_arguments(arguments, bindings);
        draws_.bind(bindings);
        Flat results = make_results(arguments, bindings);
        Recorder::active() != nullptr ? interpret(graph_, bindings) : replay(bindings);
        for (std::size_t at = 0; at < copies.size(); ++at) {
            if (copies[at].defined() && accesses_[number_of(arguments_[at])] == Access::write)
                base::copy(copies[at], arguments.tensors[at].array());
        }
        return results;
    }

    CompileStats stats() {
        const std::lock_guard lock(mutex_);
        const Executable& executable = compiled_->executable();
        return {1, compiled_->eager_kernel_count(), executable.graph().nodes.size(), executable.scratch_bytes()};
    }

    std::string describe() {
        const std::lock_guard lock(mutex_);
        const DispatchScope as_traced(dispatch_);
        return compiled_->describe();
    }

    const Graph& graph() const { return graph_; }

private:
    /// A captured buffer, and its storage's count when it was traced.
    struct Capture {
        std::size_t number;
        int abandonments;
    };

    void record(Tracer& tracer, Flat arguments, const std::function<Flat(Flat)>& function) {
        const Recorder::Scope recorded(&tracer);
        const TracedDraws::Scope drawn(draws_);
        const TracedGradients::Scope watched(gradients_);
        for (Tensor& tensor : arguments.tensors) {
            if (tensor.defined())
                tensor = Tensor(tracer.add_argument(
                    Layout::ordered_like(tensor.dtype(), tensor.shape(), tensor.array().layout()), tensor.device()));
            arguments_.push_back(tensor.defined() ? tracer.stand_in_for(tensor.array()) : Array());
        }
        const Flat results = function(std::move(arguments));
        result_numbers_ = results.numbers;
        for (const Tensor& result : results.tensors) {
            results_.push_back(result.defined() ? tracer.add_result(result.array()) : Array());
            has_history_ |= result.defined() && result.requires_grad();
        }
        draws_.finish();
    }

    void check(const Flat& arguments) const {
        if (arguments.numbers != argument_numbers_)
            fail("a traced function was given other numbers, or other numbers of tensors, than its examples");
        for (std::size_t at = 0; at < arguments_.size(); ++at) {
            const Tensor& given = arguments.tensors[at];
            const Array& example = arguments_[at];
            const bool fits = !given.defined() || !example.defined()
                                  ? given.defined() == example.defined()
                                  : given.shape() == example.shape() && given.dtype() == example.dtype() &&
                                        given.device() == example.device();
            if (fits) continue;
            fail("tensor ", at, " of a traced function's arguments is ",
                 describe_argument(given.defined() ? given.array() : Array()), ", but its example was ",
                 describe_argument(example), "; trace it again, or use compile()");
        }
    }

    void require_same_captures() const {
        gradients_.require_as_found();
        for (const auto [number, abandonments] : captures_) {
            if (captured_[number].storage->abandonments() <= abandonments) continue;
            fail(
                "a traced function uses a tensor that set_data or Module::to has since given other memory; trace it "
                "again");
        }
    }

    void require_no_sharing(const Bindings& bindings) const {
        for (const Array& argument : arguments_) {
            const std::size_t own = argument.defined() ? number_of(argument) : 0;
            for (std::size_t other = 0; argument.defined() && other < bindings.size(); ++other) {
                if (other != own && bindings[other].storage &&
                    (accesses_[own] == Access::write || accesses_[other] == Access::write) &&
                    may_share_memory(*bindings[own].storage, *bindings[other].storage)) {
                    fail(
                        "an argument of a traced function shares memory with another of its tensors, and one of them "
                        "is written");
                }
            }
        }
    }

    /// Kernels have been chosen for the examples' strides and for aligned memory.
    Arrays copy_unfit_arguments(const Flat& arguments, Bindings& bindings) const {
        Arrays copies;
        for (std::size_t at = 0; at < arguments_.size(); ++at) {
            if (!arguments_[at].defined()) continue;
            const Array& given = arguments.tensors[at].array();
            if (alignment_of(given) == 16 && given.layout().addresses_like(arguments_[at].layout())) continue;
            copies.resize(arguments_.size());
            copies[at] = Array::empty(arguments_[at].layout_ptr(), given.device());
            base::copy(given, copies[at]);
            bindings[number_of(arguments_[at])] = {copies[at].storage(), copies[at].offset()};
        }
        return copies;
    }

    Flat make_results(const Flat& arguments, Bindings& bindings) const {
        const auto requires_grad = [](const Tensor& tensor) { return tensor.defined() && tensor.requires_grad(); };
        const bool would_have_history =
            (has_history_ || std::ranges::any_of(arguments.tensors, requires_grad)) && grad_enabled();
        Flat results{{}, result_numbers_};
        for (const Array& result : results_) {
            std::shared_ptr<Storage>* storage = result.storage() ? &bindings[number_of(result)].storage : nullptr;
            if (storage != nullptr && !*storage)
                *storage = Storage::placeholder(result.device(), result.storage()->bytes());
            results.tensors.push_back(
                Tensor(storage != nullptr ? Array(*storage, result.layout_ptr(), result.offset()) : result));
            if (would_have_history && result.defined()) forbid_backward(results.tensors.back());
        }
        return results;
    }

    void replay(Bindings& bindings) {
        for (const Array& argument : arguments_) {
            if (argument.defined()) bindings[number_of(argument)].storage->make_ready(accesses_[number_of(argument)]);
        }
        for (const Capture& each : captures_) bindings[each.number].storage->make_ready(accesses_[each.number]);
        for (const std::size_t number : written_inputs_) bindings[number].storage->mark_written();
        const DispatchScope as_traced(dispatch_);
        std::unique_lock lock(mutex_);
        const std::shared_ptr<Executable> executable = compiled_->prepare(bindings);
        lock.unlock();
        executable->run(bindings);
    }

    Graph graph_;
    Dispatch dispatch_;
    Bindings captured_;
    TracedDraws draws_;
    TracedGradients gradients_;

    /// Views in the graph, and the numbers that go with them.
    std::vector<Array> arguments_;
    std::vector<Array> results_;
    SmallVector<std::int64_t, 4> argument_numbers_;
    SmallVector<std::int64_t, 4> result_numbers_;
    bool has_history_ = false;

    /// By buffer number, and lists of such numbers.
    std::vector<Access> accesses_;
    std::vector<Capture> captures_;
    std::vector<std::size_t> written_inputs_;

    std::mutex mutex_;
    ConstantCache constant_cache_;
    std::optional<CompiledGraph> compiled_;
};

TracedGraph::TracedGraph(const Flat& examples, const std::function<Flat(Flat)>& function)
    : state_(std::make_shared<State>(examples, function)) {}

Flat TracedGraph::call(const Flat& arguments) const {
    return state_->call(arguments);
}

CompileStats TracedGraph::stats() const {
    return state_->stats();
}

std::string TracedGraph::describe() const {
    return state_->describe();
}

std::string TracedGraph::text() const {
    return to_string(state_->graph());
}

}  // namespace tenon::internal
