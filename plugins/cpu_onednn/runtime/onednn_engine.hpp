// What every oneDNN primitive of this plugin is made with.
#pragma once

#include <dnnl.hpp>

namespace tenon::onednn {

inline const dnnl::engine& engine() {
    static const auto* const cpu = new dnnl::engine(dnnl::engine::kind::cpu, 0);  // plans may outlive static objects
    return *cpu;
}

/// Whether the processor multiplies bf16 itself. ONEDNN_MAX_CPU_ISA can deny it.
inline bool has_native_bf16() {
    constexpr auto needed = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
    return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
}

/// Scratch memory from the workspace lets several threads run one primitive.
inline dnnl::primitive_attr attributes() {
    dnnl::primitive_attr result;
    result.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    result.set_fpmath_mode(dnnl::fpmath_mode::strict);
    return result;
}

}  // namespace tenon::onednn
