#include "elf_file.hpp"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <optional>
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

/// Nothing unless it is a 64-bit ELF file.
std::optional<Elf64_Ehdr> header_of(std::ifstream& file) {
    Elf64_Ehdr header;
    read_at(file, 0, &header, sizeof header);
    if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64)
        return std::nullopt;
    return header;
}

template <class Entry>
std::vector<Entry> table_at(std::ifstream& file, std::size_t offset, std::size_t count) {
    std::vector<Entry> entries(count);
    if (count > 0) read_at(file, offset, entries.data(), count * sizeof(Entry));
    return entries;
}

}  // namespace

std::string read_section_text(const std::string& path, std::string_view name) {
    std::error_code ignored;
    if (!std::filesystem::is_regular_file(path, ignored)) return "";  // opening a pipe would wait
    std::ifstream file(path, std::ios::binary);
    const std::optional<Elf64_Ehdr> header = header_of(file);
    if (!header || header->e_shstrndx >= header->e_shnum) return "";
    const auto sections = table_at<Elf64_Shdr>(file, header->e_shoff, header->e_shnum);
    const std::string names = content_of(file, sections[header->e_shstrndx]);
    for (const Elf64_Shdr& section : sections) {
        if (section.sh_name >= names.size() || names.c_str() + section.sh_name != name) continue;
        const std::string content = content_of(file, section);
        return content.substr(0, content.find('\0'));
    }
    return "";
}

bool is_truncated_elf(const std::string& path) {
    std::error_code failure;
    const std::uintmax_t size = std::filesystem::file_size(path, failure);
    if (failure) return false;
    std::ifstream file(path, std::ios::binary);
    const std::optional<Elf64_Ehdr> header = header_of(file);
    if (!header) return false;
    const auto is_cut = [&](std::size_t offset, std::size_t bytes) { return offset > size || bytes > size - offset; };
    const auto segments = table_at<Elf64_Phdr>(file, header->e_phoff, header->e_phnum);
    return is_cut(header->e_shoff, header->e_shnum * sizeof(Elf64_Shdr)) ||
           std::ranges::any_of(segments, [&](const Elf64_Phdr& segment) {
               return segment.p_type == PT_LOAD && is_cut(segment.p_offset, segment.p_filesz);
           });
}

}  // namespace tenon::internal
