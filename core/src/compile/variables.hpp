// The numbers and offsets of a recorded graph that change from call to call.
//
// A *word* is an operand's value if it is an immediate, and else its offset. Words are listed node by node, inputs
// first. A graph is compiled for the words that have never changed, and takes the others as inputs.
#pragma once

#include "graph/interpret.hpp"

namespace tenon::internal {

using Words = std::vector<std::uint64_t>;

/// Kernels are chosen by their operands' alignment, up to this, so only offsets that agree modulo it can vary.
inline constexpr std::size_t offset_modulus = 16;

std::uint64_t word_of(ArrayRef operand);

/// The same operand with another word.
Array with_word(const Array& operand, std::uint64_t word);

/// Whether the op would be the same with a 0-d tensor in the place of each immediate.
bool takes_variables(const Op& op);

class Variables {
public:
    /// The words start as the graph has them. Those of random draws are sure to change.
    explicit Variables(const Graph& graph);

    /// Takes in another call's words. Returns false if they do not fit what has been assumed so far.
    bool admit(const Words& words);

    /// The graph for any words that fit, with more inputs. It is valid until `admit` returns false.
    Graph generalise(Graph graph);

    /// Adds those inputs for one call.
    void bind(const Words& words, Bindings& bindings) const;

private:
    class Generaliser;

    static constexpr std::uint32_t constant = UINT32_MAX;

    /// An input that starts at a variable offset in another.
    struct Window {
        std::size_t number;
        std::size_t source;
        std::uint32_t variable;
    };

    /// An input that holds the value of each variable, all equally aligned.
    struct Table {
        std::size_t number;
        Device device;
    };

    Words first_words_;

    /// For each word. Words that have always been equal share one.
    std::vector<std::uint32_t> variable_of_;

    /// For each variable, the position of its first word.
    std::vector<std::size_t> positions_;

    std::vector<Window> windows_;
    std::vector<Table> tables_;
};

}  // namespace tenon::internal
