// Choosing tokens on the device, without reading a value.
#pragma once

#include <tenon/language/generate.hpp>
#include <tenon/ops/random.hpp>

namespace tenon::language {

void check_sampling(const Sampling& sampling);

/// One token, `[batch, 1]`, for each row of `logits`; -1 if they are not finite. `seen` is a bool for each logit, and
/// is needed only for a repetition penalty.
Tensor sample(const Tensor& logits, const Tensor& seen, const Sampling& sampling, Generator& generator);

}  // namespace tenon::language
