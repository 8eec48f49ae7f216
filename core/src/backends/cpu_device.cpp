// The `cpu` device, behind the same table as any plugin's.
#include <malloc.h>
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <fstream>

#include "device_state.hpp"

namespace tenon::internal {
namespace {

constexpr std::size_t huge_page = 2 << 20;

const char* describe(void*, std::int32_t) {
    static const std::string* const model = [] {
        std::ifstream file("/proc/cpuinfo");
        for (std::string line; std::getline(file, line);) {
            const std::size_t colon = line.find(": ");
            if (line.starts_with("model name") && colon != std::string::npos) return new std::string(line, colon + 2);
        }
        return new std::string("the host's processor");
    }();
    return model->c_str();
}

tenon_status allocate(void*, std::size_t bytes, void** buffer) {
    const bool is_large = bytes >= 2 * huge_page;
    if (posix_memalign(buffer, is_large ? huge_page : 256, bytes) != 0) return TENON_OUT_OF_MEMORY;
    // Advice only: strided passes over large arrays miss the TLB far less with it.
    if (is_large) madvise(*buffer, bytes, MADV_HUGEPAGE);
    return TENON_OK;
}

/// The C library would keep the pages of all but the very largest blocks.
void release(void*, void* buffer) {
    const std::size_t bytes = malloc_usable_size(buffer);
    if (bytes >= 2 * huge_page && reinterpret_cast<std::uintptr_t>(buffer) % huge_page == 0)
        madvise(buffer, bytes / huge_page * huge_page, MADV_DONTNEED);
    std::free(buffer);
}

tenon_status upload(void*, void*, void* buffer, std::size_t offset, const void* source, std::size_t bytes) {
    std::memcpy(static_cast<std::byte*>(buffer) + offset, source, bytes);
    return TENON_OK;
}

tenon_status download(void*, void*, void* target, void* buffer, std::size_t offset, std::size_t bytes) {
    std::memcpy(target, static_cast<std::byte*>(buffer) + offset, bytes);
    return TENON_OK;
}

constexpr auto succeed = [](auto...) -> tenon_status { return TENON_OK; };

constexpr tenon_device_kind table{.struct_size = sizeof(tenon_device_kind),
                                  .name = "cpu",
                                  .device_count = 1,
                                  .describe = describe,
                                  .open = succeed,
                                  .allocate = allocate,
                                  .release = release,
                                  .create_stream = succeed,
                                  .synchronize = succeed,
                                  .upload = upload,
                                  .download = download};

}  // namespace

const tenon_device_kind& cpu_device_kind() {
    return table;
}

}  // namespace tenon::internal
