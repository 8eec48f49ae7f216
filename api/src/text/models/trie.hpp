#pragma once

#include <tenon/core/error.hpp>

#include "flat_map.hpp"

namespace tenon::text {

/// Finds the keys with which a text starts.
class Trie {
public:
    /// Replaces the value of a key that is there already. An empty key is never found.
    void set(std::string_view key, std::int32_t value) {
        std::uint32_t node = 0;
        for (std::size_t at = 0; at < key.size(); ++at) {
            const Edge* found = edges_.find(key_of(node, key[at]));
            if (found == nullptr && node_count_ == max_nodes) fail("the tokens have more than ", max_nodes, " bytes");
            Edge edge = found != nullptr ? *found : Edge{node_count_++};
            if (at + 1 == key.size()) edge.value = value;
            if (found == nullptr || at + 1 == key.size()) edges_.set(key_of(node, key[at]), edge);
            node = edge.node;
        }
    }

    /// Calls `visit(size, value)` for each such key, the shortest first.
    template <class Visit>
    void for_each_prefix(std::string_view text, Visit visit) const {
        std::uint32_t node = 0;
        for (std::size_t at = 0; at < text.size(); ++at) {
            const Edge* edge = edges_.find(key_of(node, text[at]));
            if (edge == nullptr) return;
            if (edge->value >= 0) visit(at + 1, edge->value);
            node = edge->node;
        }
    }

private:
    static constexpr std::uint32_t max_nodes = (1 << 24) - 1;

    struct Edge {
        std::uint32_t node = 0;
        std::int32_t value = -1;
    };

    static std::uint32_t key_of(std::uint32_t node, char byte) { return node << 8 | static_cast<unsigned char>(byte); }

    FlatMap<std::uint32_t, Edge> edges_;
    std::uint32_t node_count_ = 1;
};

}  // namespace tenon::text
