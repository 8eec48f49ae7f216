// What a program outside Tenon's tree relies on: the version, errors that can be caught, and plugins that are found.
#include <tenon/tenon.hpp>

#include <filesystem>
#include <iostream>
#include <map>

// Both at once, as many programs have them.
using namespace std;
using namespace tenon;

namespace {

bool errors_cross_the_library() {
    try {
        matmul(ones({2, 3}), ones({2, 3}));
    } catch (const Error& error) {
        return string_view(error.what()).starts_with("matmul: ");
    }
    return false;
}

bool plugins_lie_together() {
    const Inventory found = inventory();
    return !found.plugins.empty() && ranges::all_of(found.plugins, [&](const PluginInfo& plugin) {
        return filesystem::exists(filesystem::path(plugin.path).replace_filename("libtenon.so.2"));
    });
}

}  // namespace

int main() {
    const map<string, bool> checks = {
        {"the library has the headers' version",
         version() == text_of(TENON_VERSION_MAJOR, ".", TENON_VERSION_MINOR, ".", TENON_VERSION_PATCH)},
        {"errors cross the library's boundary", errors_cross_the_library()},
        {"the plugins are those beside the library", plugins_lie_together()},
    };
    int failures = 0;
    for (const auto& [claim, holds] : checks) {
        if (holds) continue;
        cerr << "not true: " << claim << "\n";
        ++failures;
    }
    return failures;
}
