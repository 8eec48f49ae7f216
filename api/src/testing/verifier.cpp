#include "verifier.hpp"

#include <tenon/core/settings.hpp>
#include "host_array.hpp"
#include "oracle.hpp"
#include "rounding.hpp"
#include "winograd_bound.hpp"

namespace tenon::differential {
namespace {

/// A plugin's own op may have no meaning but its kernel.
bool reference_can_run(const Op& op) {
    if (op.decompose != nullptr) return true;
    const BackendScope reference("cpu_reference");
    const std::vector<KernelInfo> kernels = current_plugins().back().kernels;
    return std::any_of(kernels.begin(), kernels.end(), [&](const KernelInfo& kernel) { return kernel.op == op.name; });
}

bool is_finite(const Array& array) {
    if (!array.defined()) return true;
    const std::vector<double> values = to_doubles(array);
    return std::all_of(values.begin(), values.end(), [](double value) { return std::isfinite(value); });
}

/// A convolution may or may not multiply its padding by an infinite operand, attention may or may not read what is
/// masked, and a running variance turns an infinite mean into NaN. So once these ops are given such a value, only the
/// results that both sides find finite are compared.
void excuse_spreading(std::string_view ops, const std::vector<Array>& inputs, const Array& actual, Estimate& expected) {
    const auto has = [&](std::string_view op) { return ops.find(op) != std::string_view::npos; };
    if (!has("convolution") && !has("local_share") && !has("batch_norm") && !has("attention")) return;
    if (std::all_of(inputs.begin(), inputs.end(), is_finite)) return;
    const std::vector<double> got = to_doubles(packed_copy(actual));
    const std::vector<double> wanted = to_doubles(expected.values);
    for (std::size_t at = 0; at < got.size(); ++at) {
        if (!std::isfinite(got[at]) || !std::isfinite(wanted[at])) expected.bounds[at] = unbounded;
    }
}

}  // namespace

std::optional<std::string> Verifier::judge(const Op& op, const Call& call, const KernelInfo& kernel,
                                           const std::vector<Array>& before, Case& record) {
    const std::size_t input_count = call.inputs.size();
    const std::vector<Array> scratch = download(std::vector<ArrayRef>(before.begin(), before.end()));
    const std::vector<ArrayRef> operands(scratch.begin(), scratch.end());
    Oracle oracle;
    try {
        apply(op, List<ArrayRef>(operands).part(0, input_count), call.attributes,
              List<ArrayRef>(operands).part(input_count, call.outputs.size()));
    } catch (const OutOfMemory&) {
        throw;
    } catch (const Error& error) {
        record.raises = true;
        return text_of("it reported no fault, but cpu_reference says: ", error.what());
    }
    std::optional<std::string> first;
    for (std::size_t at = 0; at < call.outputs.size(); ++at) {
        if (!before[input_count + at].defined()) continue;
        Estimate expected = oracle.estimate(scratch[input_count + at]);
        excuse_spreading(op.name == std::string_view("region") ? call.attributes.text("ops") : op.name,
                         {before.begin(), before.begin() + input_count}, *call.outputs[at], expected);
        allow_for_winograd(kernel, call, expected);
        const auto mismatch = find_mismatch(*call.outputs[at], expected);
        if (mismatch && !first) first = text_of("in output ", at, ", ", *mismatch);
        record.expected.push_back({text_of("outputs/", record.expected.size()), std::move(expected)});
    }
    return first;
}

std::vector<Array> Verifier::copy_operands(const Call& call) {
    std::vector<ArrayRef> operands(call.inputs.begin(), call.inputs.end());
    operands.insert(operands.end(), call.outputs.begin(), call.outputs.end());
    for (ArrayRef& operand : operands) {
        if (operand && operand->layout().writer() != nullptr) operand = {};  // it means nothing to the reference
    }
    return download(operands);
}

Case Verifier::case_of(const Op& op, const Call& call, const std::vector<Array>& before) {
    return {.op = text_of(internal_prefix, op.name),
            .args = internal_arguments(before, call.inputs.size(), call.attributes),
            .tf32 = tf32_allowed()};
}

Array Verifier::allocate(const LayoutPtr& layout, Device device) {
    const std::lock_guard lock(mutex_);
    return MemoryGuard::allocate(layout, device);
}

void Verifier::run(const Op& op, const Call& call, const KernelInfo& kernel, const std::function<void()>& launch) {
    const std::lock_guard lock(mutex_);
    if (op.is_collective || !checks(kernel) || !reference_can_run(op)) return launch();
    const std::vector<Array> before = copy_operands(call);

    std::optional<std::string> fault;
    try {
        MemoryGuard::run(op, call, kernel, launch);
    } catch (const KernelFault& error) {
        fault = error.what();
    }
    Case record = case_of(op, call, before);
    const std::optional<std::string> mismatch = judge(op, call, kernel, before, record);
    if (!fault && !mismatch) return;
    record.note = fault ? *fault : text_of("kernel ", describe(kernel), " is wrong: ", *mismatch);
    throw KernelFault(report(record));
}

}  // namespace tenon::differential
