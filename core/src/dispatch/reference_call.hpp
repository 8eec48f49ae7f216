// Doing the work of a CPU kernel on `cpu_reference`, when the kernel can no longer be called. exit.hpp says when.
#pragma once

#include "request.hpp"

namespace tenon::internal {

class ReferenceCall {
public:
    /// Whether `cpu_reference` can do `op` in place of that kernel, which is another plugin's for the CPU.
    static bool can_replace(const Kernel& kernel, const Op& op);

    ReferenceCall(const Request& request, const Layouts& outputs);

    /// Takes what a `tenon_launch` would. An opaque operand is neither read nor written.
    void run(List<void*> buffers, List<std::size_t> offsets) const;

private:
    struct Operand {
        /// Null if it is left out.
        LayoutPtr layout;
        bool is_immediate = false;

        Array at(void* buffer, std::size_t offset) const;
    };

    const Op& op_;
    Attributes attributes_;
    std::size_t input_count_;
    std::vector<Operand> operands_;
};

}  // namespace tenon::internal
