// Finding where the ranks' models differ. Each describes its own, in a line for each tensor.
#include <map>

#include "process/split.hpp"
#include "replica.hpp"
#include "world.hpp"

namespace tenon::internal {
namespace {

constexpr char separator = '\t';

std::string describe(const char* kind, const nn::NamedTensors& tensors) {
    std::string text;
    for (const auto& [name, tensor] : tensors) {
        const LayoutPtr layout = Layout::ordered_like(tensor.dtype(), tensor.shape(), tensor.array().layout());
        text += text_of(kind, " ", name, std::string(1, separator), *layout);
        if (!layout->is_contiguous()) text += text_of(" with strides ", layout->strides());
        const bool is_frozen = kind == std::string_view("parameter") && !tensor.requires_grad();
        text += text_of(" (", tensor.device().kind(), is_frozen ? ", frozen" : "", ")\n");
    }
    return text;
}

/// Each line's name and description.
using Entries = std::vector<std::pair<std::string, std::string>>;

Entries parse(const std::string& text) {
    Entries entries;
    for (const std::string& line : split(text, '\n')) {
        const std::size_t middle = line.rfind(separator);
        entries.emplace_back(line.substr(0, middle), line.substr(middle + 1));
    }
    return entries;
}

/// Empty if there is none.
std::string first_difference(const Entries& first, const Entries& own) {
    const std::map<std::string, std::string> on_first(first.begin(), first.end());
    const std::map<std::string, std::string> here(own.begin(), own.end());
    for (const Entries* entries : {&first, &own}) {
        for (const auto& entry : *entries) {
            const std::string& name = entry.first;
            const auto in = [&](const auto& side) { return side.contains(name) ? side.at(name) : "missing or tied"; };
            if (in(on_first) != in(here))
                return text_of(name, " is ", in(on_first), " on rank 0, but ", in(here), " on rank ", world().rank);
        }
    }
    const auto [theirs, ours] = std::ranges::mismatch(first, own);
    if (theirs == first.end() || ours == own.end()) return "";
    return text_of("rank 0 lists ", theirs->first, " where rank ", world().rank, " lists ", ours->first);
}

}  // namespace

void require_same_model(const Replica& replica) {
    const distributed::DataParallelOptions& options = replica.options;
    const std::string call =
        text_of("DataParallel with bucket_bytes ", options.bucket_bytes, ", broadcast_buffers ",
                options.broadcast_buffers, " and zero_unused_gradients ", options.zero_unused_gradients);
    const std::string own = describe("parameter", replica.parameters) + describe("buffer", replica.buffers);
    const std::string difference = first_difference(parse(text_from(0, own, call)), parse(own));
    const auto culprit = static_cast<int>(combine({difference.empty() ? world().size : world().rank}, "min", call)[0]);
    if (culprit < world().size) fail("the ranks' models differ: ", text_from(culprit, difference, call));
}

}  // namespace tenon::internal
