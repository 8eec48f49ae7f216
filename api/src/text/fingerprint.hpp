#pragma once

#include <cstdint>
#include <string_view>

namespace tenon::text {

/// FNV-1a, which is the same on every machine.
struct Fingerprint {
    std::uint64_t value = 0xCBF29CE484222325;

    void add(std::uint64_t number) { value = (value ^ number) * 0x100000001B3; }

    void add_bytes(std::string_view bytes) {
        for (const unsigned char byte : bytes) add(byte);
    }
};

}  // namespace tenon::text
