#include <tenon/core/base_ops.hpp>
#include <tenon/nn/state_dict.hpp>
#include <tenon/ops/math.hpp>

#include <set>

#include "compile/tracer.hpp"
#include "ties.hpp"

namespace tenon {
namespace {

/// One tensor to be loaded.
struct Copy {
    Array source;
    Array target;
};

/// What can be loaded, and what stands in the way.
struct Matching {
    std::vector<Copy> copies;
    LoadReport report;
    std::vector<std::string> wrong_shapes;
    std::vector<std::string> wrong_dtypes;
    std::vector<std::string> broken_ties;
};

StateDict renamed(const StateDict& sources, const LoadOptions& options) {
    StateDict result;
    for (const auto& [stored, tensor] : sources) {
        const std::string name = options.rename ? options.rename(stored) : stored;
        if (options.rename && name.empty()) continue;
        if (!tensor.defined()) fail(stored, " is undefined");
        if (!result.emplace(name, tensor.detach()).second) fail(stored, " and another are both renamed to ", name);
    }
    return result;
}

bool have_same_values(const Tensor& first, const Tensor& second) {
    const Tensor beside = second.to(first.device());
    return is_floating(first.dtype()) ? allclose(first, beside, {0, 0, true}) : equal(first, beside);
}

void match(const internal::Tie& tie, const StateDict& sources, const LoadOptions& options, Matching& matching) {
    const Tensor& target = tie.tensor;
    const StateDict::value_type* chosen = nullptr;
    bool is_named = false;
    for (const std::string& name : tie.names) {
        const auto found = sources.find(name);
        if (found == sources.end()) continue;
        is_named = true;
        const Tensor& source = found->second;
        if (source.shape() != target.shape()) {
            matching.report.misshapen.push_back(name);
            matching.wrong_shapes.push_back(text_of(name, " is ", source.shape(), " but must be ", target.shape()));
        } else if (source.dtype() != target.dtype() && !options.convert_dtypes) {
            matching.wrong_dtypes.push_back(text_of(name, " is ", source.dtype(), " but must be ", target.dtype()));
        } else if (chosen == nullptr) {
            chosen = &*found;
        } else if (!have_same_values(chosen->second, source)) {
            matching.broken_ties.push_back(chosen->first + " and " + name);
        }
    }
    if (chosen != nullptr) matching.copies.push_back({chosen->second.array(), target.array()});
    if (!is_named) matching.report.missing.insert(matching.report.missing.end(), tie.names.begin(), tie.names.end());
}

void require_fit(const Matching& matching, const LoadOptions& options) {
    std::string faults;
    const auto list = [&](const char* heading, const std::vector<std::string>& items) {
        if (!items.empty()) faults += text_of("\n  ", heading, ": ");
        for (const std::string& item : items) faults += (&item == items.data() ? "" : ", ") + item;
    };
    if (options.strict) {
        list("missing", matching.report.missing);
        list("unexpected", matching.report.unexpected);
    }
    if (!options.skip_misshapen) list("misshapen", matching.wrong_shapes);
    list("of another dtype", matching.wrong_dtypes);
    list("tied here, but stored with different values", matching.broken_ties);
    if (!faults.empty()) fail("the tensors do not fit, so none was loaded", faults);
}

/// The source in a form that can be written to the target without allocating: on its device, or on the host and laid
/// out as it is. A device thus never needs room for a second model.
Array staged(const Copy& copy, const std::set<const Storage*>& written) {
    const auto& [source, target] = copy;
    const bool will_change = written.contains(source.storage().get());
    if (source.device() == target.device() && !will_change) return source;
    const Array host = will_change || !source.device().is_cpu() ? transfer(source, Device::cpu()) : source;
    if (!target.layout().is_dense()) return transfer(host, target.device());
    const bool is_ready = host.dtype() == target.dtype() && host.layout().addresses_like(target.layout());
    return is_ready ? host : base::copy_as(host, target.layout_ptr());
}

void write(const Copy& copy) {
    const auto& [source, target] = copy;
    const bool is_alike = source.dtype() == target.dtype() && source.layout().addresses_like(target.layout());
    if (source.device().is_cpu() && is_alike && target.layout().is_dense()) return target.upload(source.own_address());
    base::copy(source, target);
}

}  // namespace

std::vector<internal::Tie> internal::find_ties(const StateDict& tensors) {
    std::vector<Tie> ties;
    std::map<std::pair<const Storage*, std::size_t>, std::vector<std::size_t>> starting_at;
    for (const auto& [name, tensor] : tensors) {
        if (!tensor.defined()) fail(name, " is undefined");
        const Array& array = tensor.array();
        std::vector<std::size_t>& candidates = starting_at[{array.storage().get(), array.offset()}];
        const auto is_this_one = [&](std::size_t at) { return is_same_view(ties[at].tensor.array(), array); };
        const auto found = std::find_if(candidates.begin(), candidates.end(), is_this_one);
        if (found != candidates.end()) {
            ties[*found].names.push_back(name);
            continue;
        }
        if (array.numel() > 0) candidates.push_back(ties.size());
        ties.push_back({tensor, {name}});
    }
    return ties;
}

StateDict internal::without_repeats(const StateDict& tensors) {
    StateDict result;
    for (const Tie& tie : find_ties(tensors)) result.emplace(tie.names[0], tie.tensor);
    return result;
}

LoadReport copy_state(const StateDict& sources, const StateDict& targets, const LoadOptions& options) {
    internal::forbid_while_tracing("loading state");
    const StateDict offered = renamed(sources, options);
    Matching matching;
    for (const internal::Tie& tie : internal::find_ties(targets)) match(tie, offered, options, matching);
    for (const auto& [name, tensor] : offered) {
        if (!targets.contains(name)) matching.report.unexpected.push_back(name);
    }
    require_fit(matching, options);

    std::set<const Storage*> written;
    for (const Copy& copy : matching.copies) written.insert(copy.target.storage().get());
    for (Copy& copy : matching.copies) copy.source = staged(copy, written);
    for (const Copy& copy : matching.copies) write(copy);
    return std::move(matching.report);
}

}  // namespace tenon
