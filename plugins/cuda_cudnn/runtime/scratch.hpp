// Memory on which a plan can run during `prepare`.
#pragma once

#include "libraries.hpp"
#include "probe.hpp"

namespace tenon::cudnn {

/// Stand-ins for a problem's operands and workspace, in one allocation. All work on them goes to the libraries' own
/// stream. Operands are counted through the inputs and then the outputs.
class Scratch {
public:
    /// The default `byte` makes an ordinary number in every floating dtype. Zeros would run faster than real data.
    Scratch(const Problem& problem, std::size_t workspace_size, unsigned char byte = 0x3c);
    ~Scratch();
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;

    Launch launch() const { return {launch_, input_count_}; }

    void fill(int operand, unsigned char byte) const;
    void fill(int operand, const Filling& filling) const;

    /// Waits for the stream, and gives `count` elements in the order of memory.
    std::vector<double> read(int operand, std::int64_t offset, std::int64_t count) const;

private:
    static void free_memory(void* address);

    CUdeviceptr address_of(int operand, std::int64_t offset) const;
    void write(int operand, std::int64_t offset, std::span<const double> values) const;

    int input_count_;
    CUstream stream_;
    std::vector<TensorInfo> operands_;
    Owned<void*, free_memory> memory_;
    std::vector<void*> buffers_;
    std::vector<std::size_t> offsets_;
    tenon_launch launch_{};
};

}  // namespace tenon::cudnn
