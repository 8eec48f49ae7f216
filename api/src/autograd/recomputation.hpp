// Where the rest of the library has to know about activation checkpointing.
#pragma once

#include <tenon/ops/random.hpp>

namespace tenon::internal {

struct DeferredValue;

/// Whether this thread is running a checkpointed function for the second time.
bool is_recomputing();

/// The next draw of `generator`, or of the default one if it is null. A recomputation gets the first run's draws.
/// While a function is traced it is only a name, for `TracedDraws::key_of`.
Generator::State next_draw(Generator* generator);

/// Notes the tensors that an op reads, which a recomputation will have to find unchanged.
void watch_inputs(List<TensorRef> inputs);

/// In a checkpointed function's first run, a stand-in for an array that is to be saved; else null.
std::shared_ptr<DeferredValue> defer(const Array& array);

/// The array and its version, computed again if need be.
std::pair<Array, std::uint64_t> resolve(DeferredValue& value);

}  // namespace tenon::internal
