#pragma once

#include <tenon/nn/module.hpp>

#include <cxxabi.h>

namespace tenon::internal {

/// The class's name, without namespaces or template arguments, but `Conv<2>` as Conv2d.
inline std::string type_name(const nn::Module& module) {
    const char* mangled = typeid(module).name();
    const std::unique_ptr<char, void (*)(void*)> text(abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), free);
    std::string name;
    int depth = 0;
    const std::string_view whole = text ? text.get() : mangled;
    for (const char letter : whole) {
        depth += letter == '<';
        if (depth == 0) name += letter;
        depth -= letter == '>';
    }
    for (const char* rank : {"1", "2", "3"}) {
        if (whole == text_of(name, "<", rank, ">") && name.starts_with("tenon::nn::")) name += text_of(rank, "d");
    }
    return name.substr(name.rfind(':') + 1);
}

}  // namespace tenon::internal
