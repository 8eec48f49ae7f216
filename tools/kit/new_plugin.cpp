#include "new_plugin.hpp"

#include <tenon/core/error.hpp>
#include "io/atomic_file.hpp"

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <span>

#include "printable.hpp"

namespace tenon::tools {
namespace {

namespace fs = std::filesystem;

struct File {
    const char* name;
    const char* text;
};

constexpr File project_files[] = {
#include "project_files.inc"
};
constexpr File kernel_files[] = {
#include "kernel_files.inc"
};
constexpr File device_files[] = {
#include "device_files.inc"
};
constexpr File graph_files[] = {
#include "graph_files.inc"
};
constexpr File reference_files[] = {
#include "reference_files.inc"
};

struct Template {
    const char* kind;
    std::span<const File> files;
    /// These go into the folder `kernels`.
    std::span<const File> kernels = {};
};

constexpr Template templates[] = {
    {"kernel", kernel_files}, {"device", device_files, reference_files}, {"graph", graph_files, reference_files}};

/// The name becomes part of a file's name, a CMake target, a C++ string and a shell command.
void require_usable(const std::string& name) {
    constexpr std::size_t longest = 64;
    const auto is_letter = [](char each) { return (each >= 'a' && each <= 'z') || (each >= 'A' && each <= 'Z'); };
    const auto is_allowed = [&](char each) {
        return is_letter(each) || (each >= '0' && each <= '9') || each == '_' || each == '-';
    };
    if (name.empty() || name.size() > longest || !is_letter(name[0]) || !std::ranges::all_of(name, is_allowed))
        fail("'", printable(name), "' cannot name a plugin: use a letter, and then up to 63 letters, digits, _ and -");
    for (const std::string_view device : {"cpu", "cuda"}) {
        if (name == device || name.starts_with(text_of(device, "_")))
            fail("'", name, "' cannot name a plugin: ", device, " and ", device, "_... are Tenon's own");
    }
}

std::string replaced(std::string text, std::string_view old, std::string_view fresh) {
    for (std::size_t at = 0; (at = text.find(old, at)) != std::string::npos; at += fresh.size())
        text.replace(at, old.size(), fresh);
    return text;
}

void write_files(std::span<const File> files, const fs::path& folder, const std::string& name) {
    for (const File& file : files) {
        fs::create_directories(folder);
        internal::write_atomically(folder / file.name, replaced(file.text, "my_plugin", name));
    }
}

std::string shell_word(const std::string& text) {
    return "'" + replaced(text, "'", R"('\'')") + "'";
}

}  // namespace

std::vector<std::string> plugin_kinds() {
    std::vector<std::string> kinds;
    for (const Template& each : templates) kinds.emplace_back(each.kind);
    return kinds;
}

void write_plugin(const std::string& name, const std::string& kind) {
    require_usable(name);
    const Template& chosen = *std::ranges::find(templates, kind, &Template::kind);
    std::error_code failure;
    if (!fs::create_directory(name, failure))
        fail("cannot make the folder ", name, ": ", failure ? failure.message() : "it exists");
    write_files(project_files, name, name);
    write_files(chosen.files, name, name);
    write_files(chosen.kernels, fs::path(name) / "kernels", name);

    const fs::path prefix = fs::canonical("/proc/self/exe").parent_path().parent_path();
    std::fputs(text_of("Wrote ", name, "/. To build and test it:\n\n", "cmake -S ", name, " -B ", name,
                       "/build -DCMAKE_PREFIX_PATH=", shell_word(prefix), "\n", "cmake --build ", name, "/build\n",
                       "export TENON_PLUGIN_PATH=\"$PWD/", name, "/build/plugins\" TENON_BACKEND=", name, "\n",
                       shell_word(fs::canonical("/proc/self/exe")), " check\n")
                   .c_str(),
               stdout);
}

}  // namespace tenon::tools
