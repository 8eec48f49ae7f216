#include "elf_section.hpp"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <vector>

namespace tenon::internal {
namespace {

/// A damaged file may state any size.
constexpr std::size_t longest_section = 1 << 16;

/// What lies past the file's end reads as zeros.
void read_at(std::ifstream& file, std::size_t offset, void* target, std::size_t bytes) {
    std::memset(target, 0, bytes);
    file.seekg(static_cast<std::streamoff>(offset));
    file.read(static_cast<char*>(target), static_cast<std::streamsize>(bytes));
}

std::string content_of(std::ifstream& file, const Elf64_Shdr& section) {
    std::string content(std::min<std::size_t>(section.sh_size, longest_section), 0);
    read_at(file, section.sh_offset, content.data(), content.size());
    return content;
}

}  // namespace

std::string read_section_text(const std::string& path, std::string_view name) {
    std::error_code ignored;
    if (!std::filesystem::is_regular_file(path, ignored)) return "";  // opening a pipe would wait
    std::ifstream file(path, std::ios::binary);
    Elf64_Ehdr header;
    read_at(file, 0, &header, sizeof header);
    if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64 ||
        header.e_shstrndx >= header.e_shnum) {
        return "";
    }
    std::vector<Elf64_Shdr> sections(header.e_shnum);
    read_at(file, header.e_shoff, sections.data(), sections.size() * sizeof(Elf64_Shdr));
    const std::string names = content_of(file, sections[header.e_shstrndx]);
    for (const Elf64_Shdr& section : sections) {
        if (section.sh_name >= names.size() || names.c_str() + section.sh_name != name) continue;
        const std::string content = content_of(file, section);
        return content.substr(0, content.find('\0'));
    }
    return "";
}

}  // namespace tenon::internal
