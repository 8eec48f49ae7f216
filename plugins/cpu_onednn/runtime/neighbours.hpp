// Keeping the OpenMP pool from harming other processes, children included.
#pragma once

namespace tenon::onednn {

/// Call it before a team starts. While other work wants the cores, it makes idle threads sleep instead of spinning.
void yield_if_crowded();

/// Whether `yield_if_crowded` has lately found other work on the cores.
bool is_crowded();

/// Lets the child of a `fork` compute. It would otherwise wait for ever for threads that it does not have.
void prepare_for_forks();

}  // namespace tenon::onednn
