// Reading from a shared object without loading it. The loader would run its constructors and map its libraries, which
// is what these two questions are asked to avoid, and libelf would be one more library in every program, for 60 lines.
#pragma once

#include <string>
#include <string_view>

namespace tenon::internal {

/// The text at the start of a section. Empty if there is no such section, or if the file is no 64-bit ELF file.
std::string read_section_text(const std::string& path, std::string_view name);

/// Whether a 64-bit ELF file ends before its segments or its table of sections do.
bool is_truncated_elf(const std::string& path);

}  // namespace tenon::internal
