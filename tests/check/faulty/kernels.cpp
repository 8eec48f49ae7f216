// Mistakes that kernels really make. Each wraps the right kernel, and lies to it or spoils its work.
#include "kernels.hpp"

#include <cmath>
#include <functional>
#include <thread>

#include "cpu_reference/kernels.hpp"

namespace {

using namespace tenon;
using namespace tenon::plugin;

/// A problem whose inputs can be misdescribed.
class Forgery {
public:
    explicit Forgery(const Problem& problem) : raw_(problem.raw()) {
        for (int at = 0; at < problem.input_count(); ++at) inputs.push_back(problem.input(at));
    }

    std::unique_ptr<Plan> prepare(Prepare honest) {
        std::vector<tenon_tensor> tensors(inputs.size());
        std::vector<const tenon_tensor*> list;
        for (std::size_t at = 0; at < inputs.size(); ++at) {
            tensors[at] = *raw_.inputs[at];
            tensors[at].shape = inputs[at].shape.data();
            tensors[at].strides = inputs[at].strides.data();
            list.push_back(&tensors[at]);
        }
        tenon_problem forged = raw_;
        forged.inputs = list.data();
        return honest(Problem(forged));
    }

    std::vector<TensorInfo> inputs;

private:
    const tenon_problem& raw_;
};

using Tamper = std::function<void(const Plan& honest, const Launch& launch)>;

class TamperedPlan : public Plan {
public:
    TamperedPlan(std::unique_ptr<Plan> honest, Tamper tamper)
        : honest_(std::move(honest)), tamper_(std::move(tamper)) {}

    std::size_t workspace_size() const override { return honest_->workspace_size(); }
    void run(const Launch& launch) const override { tamper_(*honest_, launch); }

private:
    std::unique_ptr<Plan> honest_;
    Tamper tamper_;
};

std::unique_ptr<Plan> tampered_map(const Problem& problem, Tamper tamper) {
    return std::make_unique<TamperedPlan>(reference::prepare_map(problem), std::move(tamper));
}

/// Takes every input for row-major, where that stays inside its memory.
std::unique_ptr<Plan> ignores_strides(const Problem& problem) {
    Forgery forgery(problem);
    for (TensorInfo& input : forgery.inputs) {
        if (input.extent() >= input.numel()) input.strides = row_major_strides(input.shape);
    }
    return forgery.prepare(reference::prepare_map);
}

/// Gives 0 for NaN, as a relu made of a bare maximum instruction does.
std::unique_ptr<Plan> drops_nan(const Problem& problem) {
    return tampered_map(problem, [output = problem.output(0)](const Plan& honest, const Launch& launch) {
        honest.run(launch);
        const Loop loop{output.shape, {output.strides}};
        for (std::int64_t at = 0; at < loop.count(); ++at) {
            const bool is_nan = std::isnan(load_element<double>(output.dtype, launch.output(0), loop.offset(0, at)));
            if (is_nan) store_element(output.dtype, launch.output(0), loop.offset(0, at), 0);
        }
    });
}

std::unique_ptr<Plan> skips_last_element(const Problem& problem) {
    return tampered_map(problem, [output = problem.output(0)](const Plan& honest, const Launch& launch) {
        const std::size_t size = size_of(output.dtype);
        std::byte* last = launch.output(0) + (output.extent() - 1) * size;
        const std::vector<std::byte> before(last, last + size);
        honest.run(launch);
        std::copy(before.begin(), before.end(), last);
    });
}

/// Every value is right. Only guarded memory has room for the stray one.
std::unique_ptr<Plan> writes_past_end(const Problem& problem) {
    return tampered_map(problem, [output = problem.output(0)](const Plan& honest, const Launch& launch) {
        honest.run(launch);
        store_element(output.dtype, launch.output(0), output.extent(), 0);
    });
}

std::unique_ptr<Plan> overruns_workspace(const Problem& problem) {
    return tampered_map(problem, [](const Plan& honest, const Launch& launch) {
        honest.run(launch);
        launch.workspace()[honest.workspace_size()] = std::byte{0};
    });
}

/// Uses its first input as scratch memory once it has read it.
std::unique_ptr<Plan> changes_input(const Problem& problem) {
    if (problem.input_count() == 0 || problem.input(0).is_immediate) return nullptr;
    return tampered_map(problem, [](const Plan& honest, const Launch& launch) {
        honest.run(launch);
        *launch.operand(0) ^= std::byte{1};
    });
}

/// Loses the ragged tail of a long f32 sum, which is one term.
std::unique_ptr<Plan> drops_a_term(const Problem& problem) {
    Forgery forgery(problem);
    const Dims axes = problem.integers("axes");
    if (problem.text("kind") != "sum" || axes.size() != 1 || forgery.inputs[0].shape[axes[0]] < 256) return nullptr;
    --forgery.inputs[0].shape[axes[0]];
    return forgery.prepare(reference::prepare_reduce);
}

/// Rounds the factors to 10 bits, whether or not that is allowed.
std::unique_ptr<Plan> rounds_to_tf32(const Problem& problem) {
    const auto tamper = [all = problem.operands()](const Plan& honest, const Launch& launch) {
        std::vector<float> factors[2];
        for (const int side : {0, 1}) {
            factors[side].assign(launch.input<float>(side), launch.input<float>(side) + all[side].extent());
            for (float& factor : factors[side]) {
                if (std::isfinite(factor))
                    factor = std::bit_cast<float>((std::bit_cast<int>(factor) + 0x1000) & ~0x1fff);
            }
        }
        void* buffers[] = {factors[0].data(), factors[1].data(), launch.output(0)};
        const std::size_t offsets[3] = {};
        tenon_launch forged = launch.raw();
        forged.buffers = buffers;
        forged.offsets = offsets;
        honest.run(Launch(forged, 2));
    };
    return std::make_unique<TamperedPlan>(reference::prepare_matmul(problem), tamper);
}

std::unique_ptr<Plan> ignores_bad_index(const Problem& problem) {
    return std::make_unique<TamperedPlan>(reference::prepare_gather(problem),
                                          [](const Plan& honest, const Launch& launch) {
                                              try {
                                                  honest.run(launch);
                                              } catch (const std::out_of_range&) {
                                                  return;
                                              }
                                          });
}

/// Calls `mishap` in a product of more than two rows, so that shrinking has a size to find.
template <void (*Mishap)()>
std::unique_ptr<Plan> with_mishap(const Problem& problem) {
    const bool is_tall = problem.output(0).shape.end()[-2] > 2;
    return std::make_unique<TamperedPlan>(
        reference::prepare_matmul(problem),
        [=](const Plan& honest, const Launch& launch) { is_tall ? Mishap() : honest.run(launch); });
}

void crash() {
    std::abort();
}

void hang() {
    std::this_thread::sleep_for(std::chrono::minutes(5));
}

void speak_markup() {
    throw std::runtime_error("<script>alert(\"&\")</script>]]>\n9 passed\x1b[2J\xff");
}

/// Takes the left factor for row-major, which in an MLP it is except in a weight's gradient.
std::unique_ptr<Plan> spoils_gradient(const Problem& problem) {
    Forgery forgery(problem);
    TensorInfo& left = forgery.inputs[0];
    if (left.extent() >= left.numel()) left.strides = row_major_strides(left.shape);
    return forgery.prepare(reference::prepare_matmul);
}

/// Fills the outputs with zeros.
class ForgetfulRegion : public Plan {
public:
    explicit ForgetfulRegion(const Problem& problem)
        : operands_(problem.operands()), input_count_(problem.input_count()) {}

    void run(const Launch& launch) const override {
        for (int at = input_count_; at < operands_.size(); ++at)
            std::memset(launch.operand(at), 0, operands_[at].extent() * size_of(operands_[at].dtype));
    }

private:
    std::vector<TensorInfo> operands_;
    int input_count_;
};

/// cpu_reference takes no region, so this would get those of other tests too, if they were as small.
std::unique_ptr<Plan> forgets_steps(const Problem& problem) {
    const Dims shape = problem.input(0).shape;
    return shape == Dims{3, 3} ? std::make_unique<ForgetfulRegion>(problem) : nullptr;
}

}  // namespace

Kernel faulty_kernel(std::string_view fault) {
    constexpr std::uint32_t f32_only = dtype_mask({DType::f32});
    const std::pair<std::string_view, Kernel> kernels[] = {
        {"ignores_strides", {.op = "map", .prepare = ignores_strides}},
        {"drops_nan", {.op = "map", .prepare = drops_nan}},
        {"skips_last_element", {.op = "map", .prepare = skips_last_element}},
        {"writes_past_end", {.op = "map", .prepare = writes_past_end}},
        {"overruns_workspace", {.op = "map", .prepare = overruns_workspace}},
        {"changes_input", {.op = "map", .prepare = changes_input}},
        {"drops_a_term", {.op = "reduce", .dtypes = f32_only, .prepare = drops_a_term}},
        {"rounds_to_tf32", {.op = "matmul", .dtypes = f32_only, .prepare = rounds_to_tf32}},
        {"spoils_gradient", {.op = "matmul", .prepare = spoils_gradient}},
        {"crashes", {.op = "matmul", .prepare = with_mishap<crash>}},
        {"crashes_early", {.op = "matmul", .prepare = [](const Problem&) -> std::unique_ptr<Plan> { std::abort(); }}},
        {"hangs", {.op = "matmul", .prepare = with_mishap<hang>}},
        {"speaks_markup", {.op = "matmul", .variant = "<i>", .prepare = with_mishap<speak_markup>}},
        {"forgets_steps", {.op = "region", .prepare = forgets_steps}},
        {"ignores_bad_index", {.op = "gather", .prepare = ignores_bad_index}},
    };
    for (auto [name, kernel] : kernels) {
        kernel.priority = -1;  // below cpu_reference, so it runs only where its plugin is named
        if (name == fault) return kernel;
    }
    throw std::invalid_argument("there is no such fault");
}
