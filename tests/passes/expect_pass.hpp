// Comparing what a pass makes of a graph with what it should.
#pragma once

#include <gtest/gtest.h>

#include <functional>

#include "parse.hpp"

namespace tenon::internal {

/// Numbers in either text only tell buffers apart.
inline void expect_pass(const std::function<void(Graph&)>& pass, const std::string& before, const std::string& after) {
    Graph graph = parse_graph(before);
    pass(graph);
    EXPECT_EQ(to_string(graph), to_string(parse_graph(after)));
}

inline void expect_no_change(const std::function<void(Graph&)>& pass, const std::string& text) {
    expect_pass(pass, text, text);
}

}  // namespace tenon::internal
