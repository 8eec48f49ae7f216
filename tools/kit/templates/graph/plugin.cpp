// A compiler of whole graphs. Tenon shows it what compile() or trace() has recorded, asks which nodes it wants, and
// hands it each connected part of those. All else runs on the CPU's kernels.
#include <tenon/plugin/on_demand.h>
#include <tenon/plugin/graph.hpp>

#include "nodes.hpp"
#include "part.hpp"

using namespace tenon::plugin;

namespace {

/// Claim what your hardware does right. An op that you leave is offered again in pieces, if no kernel takes it whole.
bool claims(const Graph& /*graph*/, const Node& node) {
    for (int output = 0; output < node.output_count(); ++output) {
        if (node.has_output(output) && node.output(output).dtype != tenon::DType::f32) return false;
    }
    return translation_of(node.op()) != nullptr;
}

}  // namespace

TENON_ON_DEMAND("graph");  // so it takes part only where TENON_BACKEND names it

TENON_PLUGIN("my_plugin", "0.1", plugin) {
    plugin.add(GraphCompiler{.claims = claims, .compile = compile_part});
}
