// Calling an op that draws random numbers, so that every backend gets the same ones.
#pragma once

#include "../table.hpp"

namespace tenon::check {

/// Calls `Function` with the default generator set to the arguments "seed" and "counter", and puts that back as it was.
template <auto Function>
Outputs with_seed(Arguments& a) {
    struct Restorer {
        Generator::State state = default_generator().state();
        ~Restorer() { default_generator().set_state(state); }
    } const restorer;
    default_generator().set_state(
        {static_cast<std::uint64_t>(a.integer("seed", 0)), static_cast<std::uint64_t>(a.integer("counter", 0))});
    return Function(a);
}

}  // namespace tenon::check
