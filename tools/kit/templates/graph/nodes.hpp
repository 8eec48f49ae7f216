#pragma once

#include <tenon/plugin/kernel.hpp>

/// The function that turns a node of this op into code, or null if there is none.
tenon::plugin::Prepare translation_of(std::string_view op);
