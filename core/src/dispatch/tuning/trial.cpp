#include "trial.hpp"

#include <tenon/core/base_ops.hpp>
#include <tenon/core/error.hpp>
#include <tenon/core/observer.hpp>
#include <tenon/plugin/autotune.hpp>
#include <tenon/plugin/element.hpp>

#include <chrono>
#include <cmath>
#include <deque>
#include <random>

#include "backends/device_state.hpp"
#include "backends/registry.hpp"

namespace tenon::internal {
namespace {

/// Inputs repeat after this many elements. It is a prime, so that rows seldom do.
constexpr std::size_t pattern_length = 65521;

// Outputs are compared in windows that are spread evenly from their first element to their last.
constexpr std::size_t window_count = 8;
constexpr std::size_t window_length = 8192;

constexpr double fine_tolerance = 2e-4;

/// The difference between two right results, as a share of the largest.
double tolerance_for(DType dtype, std::uint32_t flags) {
    if (is_floating(dtype) && dtype != compute_type(dtype)) return 3e-2;
    if (dtype == DType::f32) return (flags & TENON_ALLOW_TF32) != 0 ? 1e-2 : fine_tolerance;
    return 1e-9;
}

/// Calls `visit` with the offset and the length in bytes of each window.
template <class Visit>
void for_each_window(const Array& array, Visit&& visit) {
    const std::size_t size = size_of(array.dtype());
    const std::size_t extent = array.layout().extent_bytes() / size;
    if (extent <= window_count * window_length) return visit(0, extent * size);
    for (std::size_t at = 0; at < window_count; ++at)
        visit((extent - window_length) * at / (window_count - 1) * size, window_length * size);
}

double seconds_now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

/// A candidate with its workspace. A device that can capture is timed on a graph, so that launching does not count.
class Trial::Runner {
public:
    Runner(const Trial& trial, const Candidate& candidate)
        : trial_(trial), device_(trial.device_.state()), candidate_(candidate) {
        for (const Candidate::Step& step : candidate.steps_)
            workspaces_.push_back(step.kernel->workspace() ? trial.allocate(step.kernel->workspace()) : Array());
    }

    ~Runner() {
        if (graph_ != nullptr) device_.capture_extension()->destroy(device_.handle(), graph_);
    }

    Runner(const Runner&) = delete;
    Runner& operator=(const Runner&) = delete;

    void set_repeats(int repeats) {
        repeats_ = repeats;
        const auto is_blocking = [](const Candidate::Step& step) { return step.kernel->is_blocking(); };
        if (device_.capture_extension() == nullptr || std::ranges::any_of(candidate_.steps_, is_blocking)) return;
        graph_ = device_.capture({{}}, [&](std::size_t, void* stream) { launch(stream); });
        if (graph_ == nullptr) take_reported_error();
    }

    /// Seconds for one repeat.
    double run() const {
        const double start = seconds_now();
        if (graph_ != nullptr) {
            check_status(device_.capture_extension()->launch(device_.handle(), graph_, device_.stream()),
                         device_.name());
        } else {
            launch(nullptr);
        }
        device_.synchronize();
        return (seconds_now() - start) / repeats_;
    }

private:
    void launch(void* stream) const {
        for (std::size_t turn = 0; turn < repeats_ * workspaces_.size(); ++turn) {
            const std::size_t at = turn % workspaces_.size();
            const auto& [kernel, operands, input_count] = candidate_.steps_[at];
            const std::vector<ArrayRef> references(operands.begin(), operands.end());
            const List<ArrayRef> all = references;
            kernel->launch(
                {all.part(0, input_count), trial_.attributes_, all.part(input_count, all.size() - input_count)},
                workspaces_[at], stream);
        }
    }

    const Trial& trial_;
    DeviceState& device_;
    const Candidate& candidate_;
    std::vector<Array> workspaces_;
    int repeats_ = 1;
    void* graph_ = nullptr;
};

void Trial::Candidate::add(const Prepared& kernel, const Call& call) {
    Step& step = steps_.emplace_back(Step{&kernel, {}, call.inputs.size()});
    for (const List<ArrayRef>& operands : {call.inputs, call.outputs}) {
        for (const ArrayRef operand : operands) step.operands.push_back(operand ? *operand : Array());
    }
}

Trial::Trial(const Request& request, const Layouts& outputs, bool is_exact)
    : device_(request.dispatch.backend->device()),
      attributes_(request.signature.attributes),
      aliases_(request.aliases),
      input_count_(request.signature.inputs.size()),
      is_exact_(is_exact) {
    aliases_.resize(outputs.size(), -1);
    for (const ArrayRef input : request.signature.inputs)
        operands_.push_back(!input ? Array() : input->is_immediate() ? *input : allocate(input->layout_ptr()));
    for (std::size_t at = 0; at < outputs.size(); ++at)
        operands_.push_back(!outputs[at]        ? Array()
                            : aliases_[at] >= 0 ? operands_[aliases_[at]]
                                                : allocate(outputs[at]));
    references_.assign(operands_.begin(), operands_.end());

    for (const Array& operand : operands_) {
        if (operand.storage())
            tolerance_ = std::max(tolerance_, tolerance_for(operand.dtype(), request.dispatch.flags));
    }
    is_exact_ |= tolerance_ > fine_tolerance;
    for (std::size_t at = 0; at < input_count_; ++at) {
        if (operands_[at].storage()) fill(operands_[at], at);
    }
}

Call Trial::call() const {
    const List<ArrayRef> all = references_;
    return {all.part(0, input_count_), attributes_, all.part(input_count_, all.size() - input_count_)};
}

Array Trial::allocate(const LayoutPtr& layout) const {
    return {std::make_shared<Storage>(device_, layout->extent_bytes()), layout};
}

void Trial::fill(const Array& array, std::size_t seed) const {
    const std::size_t bytes = array.layout().extent_bytes();
    const std::size_t size = size_of(array.dtype());
    std::vector<std::byte> pattern(std::min(bytes, pattern_length * size));
    std::minstd_rand engine(seed + 1);
    std::uniform_real_distribution<double> uniform(-1, 1);
    for (std::int64_t at = 0; at < pattern.size() / size; ++at) {
        const double value = is_exact_ ? std::round(8 * uniform(engine)) / 8 : uniform(engine);
        const double truth = array.dtype() == DType::boolean && value > 0 ? 1 : 0;
        store_element(array.dtype(), pattern.data(), at, is_floating(array.dtype()) ? value : truth);
    }
    for (std::size_t done = 0; done < bytes; done += pattern.size())
        array.storage()->write(done, pattern.data(), std::min(pattern.size(), bytes - done));
}

void Trial::reset_outputs() const {
    const List<ArrayRef> outputs = call().outputs;
    const std::vector<unsigned char> poison(window_count * window_length * sizeof(double), 0xff);
    for (std::size_t at = 0; at < outputs.size(); ++at) {
        if (!outputs[at]) continue;
        for_each_window(*outputs[at],
                        [&](auto offset, auto bytes) { outputs[at]->storage()->write(offset, poison.data(), bytes); });
        if (aliases_[at] >= 0) fill(*outputs[at], aliases_[at]);
    }
}

Trial::Samples Trial::results_of(const Candidate& candidate) const {
    reset_outputs();
    Runner(*this, candidate).run();
    return sample_outputs();
}

Trial::Samples Trial::true_results(const Op& op) const {
    reset_outputs();
    const ObserverScope unobserved(nullptr);
    const auto is_wide = [](const Array& operand) { return operand.storage() && operand.dtype() == DType::f64; };
    const bool has_tuned = Registry::instance().find_plugin("cpu_onednn") != nullptr;
    std::vector<Array> inputs(operands_.begin(), operands_.begin() + static_cast<std::ptrdiff_t>(input_count_));
    for (Array& input : inputs) {
        if (input.storage()) input = transfer(input, Device::cpu());
    }
    Arrays results;
    {
        // The tuned plugin's f64 kernels serve for narrower problems, where the plain ones could take many minutes.
        const BackendScope host(has_tuned && std::ranges::none_of(inputs, is_wide) ? "cpu_onednn" : "cpu_reference");
        for (Array& input : inputs) {
            if (input.storage() && is_floating(input.dtype()))
                input = base::copy_as(input, Layout::ordered_like(DType::f64, input.shape(), input.layout()));
        }
        results = apply(op, std::vector<ArrayRef>(inputs.begin(), inputs.end()), attributes_);
    }
    for (std::size_t at = 0; at < results.size(); ++at) {
        if (const Array& output = operands_[input_count_ + at]; output.defined())
            base::copy(transfer(results[at], device_), output);
    }
    return sample_outputs();
}

Trial::Samples Trial::sample_outputs() const {
    const List<ArrayRef> outputs = call().outputs;
    Samples samples(outputs.size());
    for (std::size_t at = 0; at < outputs.size(); ++at) {
        if (!outputs[at]) continue;
        // A poisoned bool is no bool.
        const DType dtype = outputs[at]->dtype() == DType::boolean ? DType::u8 : outputs[at]->dtype();
        for_each_window(*outputs[at], [&](std::size_t offset, std::size_t bytes) {
            std::vector<std::byte> window(bytes);
            outputs[at]->storage()->read(offset, window.data(), bytes);
            for (std::int64_t index = 0; index < bytes / size_of(dtype); ++index)
                samples[at].push_back(load_element<double>(dtype, window.data(), index));
        });
    }
    return samples;
}

std::optional<std::string> Trial::find_difference(const Samples& actual, const Samples& expected) const {
    for (std::size_t output = 0; output < expected.size(); ++output) {
        double largest = 1;
        for (const double value : expected[output])
            largest = std::max(largest, std::isfinite(value) ? std::fabs(value) : 0);
        for (std::size_t at = 0; at < expected[output].size(); ++at) {
            const double got = actual[output][at];
            const double wanted = expected[output][at];
            if (got == wanted || std::fabs(got - wanted) <= tolerance_ * largest ||
                (std::isnan(got) && std::isnan(wanted)))
                continue;
            return text_of("output ", output, " holds ", got, " in place of ", wanted);
        }
    }
    return std::nullopt;
}

std::vector<double> Trial::time(const std::vector<const Candidate*>& candidates) const {
    std::deque<Runner> runners;
    for (const Candidate* candidate : candidates) runners.emplace_back(*this, *candidate);
    std::vector<int> turns(candidates.size());
    return plugin::time_candidates(candidates.size(), [&](std::size_t at, int repeats) {
        if (++turns[at] == 2) runners[at].set_repeats(repeats);  // the first is too early to capture
        return runners[at].run();
    });
}

}  // namespace tenon::internal
