#include "host.hpp"

#include <tenon/core/error.hpp>
#include <tenon/core/settings.hpp>

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <set>

#include "process/log.hpp"
#include "process/private_cache.hpp"

namespace tenon::internal {
namespace {

// A plain array, because plugins may still report while thread-local objects are being destroyed.
thread_local char reported_error[4096];

void report_error(const char* message) {
    std::snprintf(reported_error, sizeof reported_error, "%s", message != nullptr ? message : "");
}

void log_for_plugin(std::int32_t level, const char* message) {
    if (message != nullptr) log(std::clamp<int>(level, TENON_LOG_DEBUG, TENON_LOG_ERROR), message);
}

}  // namespace

const tenon_host& host_table() {
    static const tenon_host table{.struct_size = sizeof(tenon_host),
                                  .abi_major = TENON_ABI_MAJOR,
                                  .abi_minor = TENON_ABI_MINOR,
                                  .log = log_for_plugin,
                                  .report_error = report_error,
                                  .cache_folder = private_cache_folder};
    // Reading these now reports a bad environment variable here, and not from inside a plugin's C call.
    logs(TENON_LOG_DEBUG);
    cache_folder();
    return table;
}

std::string take_reported_error() {
    std::string message = reported_error[0] != 0 ? reported_error : "it failed without giving a reason";
    forget_reported_error();
    return message;
}

void forget_reported_error() {
    reported_error[0] = 0;
}

void throw_status(tenon_status status, std::string_view source) {
    const std::string message = text_of(take_reported_error(), " (", source, ")");
    if (status == TENON_OUT_OF_MEMORY) throw OutOfMemory(message);
    throw Error(message);
}

}  // namespace tenon::internal
