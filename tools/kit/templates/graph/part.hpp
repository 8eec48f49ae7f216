#pragma once

#include <tenon/plugin/graph.hpp>

/// Gives a plan for a connected part of the claimed nodes. Null would leave the part to kernels.
std::unique_ptr<tenon::plugin::Plan> compile_part(const tenon::plugin::Graph& part);
