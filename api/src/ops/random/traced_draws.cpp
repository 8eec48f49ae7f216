#include "traced_draws.hpp"

#include <tenon/ops.hpp>

namespace tenon::internal {

Generator::State TracedDraws::add(const std::shared_ptr<GeneratorState>& generator) {
    const std::size_t at = std::ranges::find(sources_, generator, &Source::generator) - sources_.begin();
    if (at == sources_.size()) sources_.push_back({generator, {generator->seed, generator->counter}});
    return {at, sources_[at].count++};
}

std::pair<Tensor, Tensor> TracedDraws::key_of(Generator::State name, Device device) {
    Source& source = sources_[name.seed];
    if (!source.key.defined()) {
        source.key = Tensor(Tracer::active()->add_argument(Layout::contiguous(DType::i64, 2), device));
        source.stand_in = Tracer::active()->stand_in_for(source.key.array());
    }
    return {source.key[0], source.key[1] + name.counter};
}

void TracedDraws::finish() {
    for (Source& source : sources_) {
        source.key = Tensor();
        if (source.generator.use_count() == 1) source.generator = nullptr;
    }
}

void TracedDraws::bind(Bindings& bindings) const {
    for (const auto& [generator, start, count, key, stand_in] : sources_) {
        const std::uint64_t words[] = {generator ? generator->seed.load() : start.seed,
                                       generator ? generator->counter.fetch_add(count) : start.counter};
        if (!stand_in.defined()) continue;
        const Array array = Array::empty(stand_in.layout_ptr(), stand_in.device());
        array.upload(words);
        bindings[number_of(stand_in)] = {array.storage(), array.offset()};
    }
}

}  // namespace tenon::internal
