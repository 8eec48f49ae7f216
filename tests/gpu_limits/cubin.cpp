#include "cubin.hpp"

#include <elf.h>

#include <cstring>
#include <map>
#include <stdexcept>
#include <vector>

namespace tenon::gpu_limits {
namespace {

/// The attributes of the `.nv.info` sections that are read.
constexpr int most_threads_attribute = 0x05;
constexpr int registers_attribute = 0x2f;

template <class T>
T read(std::string_view bytes, std::size_t offset) {
    if (offset + sizeof(T) > bytes.size()) throw std::runtime_error("the cubin is cut short");
    T value;
    std::memcpy(&value, bytes.data() + offset, sizeof value);
    return value;
}

std::map<std::string, Elf64_Shdr> sections_of(const std::string& cubin) {
    const auto file = read<Elf64_Ehdr>(cubin, 0);
    const auto header = [&](int index) { return read<Elf64_Shdr>(cubin, file.e_shoff + index * sizeof(Elf64_Shdr)); };
    std::map<std::string, Elf64_Shdr> sections;
    for (int index = 0; index < file.e_shnum; ++index)
        sections[&cubin.at(header(file.e_shstrndx).sh_offset + header(index).sh_name)] = header(index);
    return sections;
}

/// A record has a format, an attribute and 16 bits, which in format 4 count the bytes of a value that follows.
std::vector<std::string_view> values_of(std::string_view cubin, const Elf64_Shdr& section, int attribute) {
    std::vector<std::string_view> values;
    for (std::size_t at = section.sh_offset; at < section.sh_offset + section.sh_size; at += 4) {
        const std::size_t size = read<std::uint8_t>(cubin, at) == 4 ? read<std::uint16_t>(cubin, at + 2) : 0;
        if (read<std::uint8_t>(cubin, at + 1) == attribute) values.push_back(cubin.substr(at + 4, size));
        at += size;
    }
    return values;
}

}  // namespace

KernelNeeds needs_of(const std::string& cubin, const std::string& entry, const Card& card) {
    const std::map<std::string, Elf64_Shdr> sections = sections_of(cubin);
    if (!sections.contains(".text." + entry)) throw std::runtime_error("there is no kernel called " + entry);
    KernelNeeds needs;
    const std::uint32_t symbol = sections.at(".text." + entry).sh_info & 0xffffff;
    for (const std::string_view value : values_of(cubin, sections.at(".nv.info"), registers_attribute)) {
        if (read<std::uint32_t>(value, 0) == symbol) needs.registers = read<int>(value, 4);
    }
    for (const std::string_view value : values_of(cubin, sections.at(".nv.info." + entry), most_threads_attribute))
        needs.most_threads = read<int>(value, 0);
    if (needs.registers == 0 || needs.most_threads == 0) throw std::runtime_error(entry + " lacks an attribute");

    if (const auto shared = sections.find(".nv.shared." + entry); shared != sections.end()) {
        // From Hopper on, the section starts with the driver's part.
        const bool has_reserve = card.architecture >= 90 && shared->second.sh_size > 0;
        needs.static_shared_bytes = shared->second.sh_size - (has_reserve ? card.reserved_bytes : 0);
    }
    return needs;
}

}  // namespace tenon::gpu_limits
