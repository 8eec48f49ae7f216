#include "log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <tenon/core/error.hpp>
#include <tenon/core/settings.hpp>

#include <cstdlib>

namespace tenon {
namespace {

static_assert(TENON_LOG_DEBUG == SPDLOG_LEVEL_DEBUG && TENON_LOG_ERROR == SPDLOG_LEVEL_ERROR);

spdlog::level::level_enum parse_level(std::string_view name) {
    const auto level = spdlog::level::from_str(std::string(name));
    if (level == spdlog::level::off && name != "off") {
        fail("'", name, "' is not a log level; use trace, debug, info, warning, error or off");
    }
    return level;
}

/// Kept out of spdlog's registry, which belongs to the host program, and never destroyed.
spdlog::logger& logger() {
    static spdlog::logger* const instance = [] {
        const char* name = std::getenv("TENON_LOG");
        const auto level =
            named("TENON_LOG", [&] { return parse_level(name != nullptr && *name != 0 ? name : "warn"); });
        auto* created = new spdlog::logger("tenon", std::make_shared<spdlog::sinks::stderr_sink_mt>());
        created->set_pattern("[%n %l] %v");
        created->set_level(level);
        return created;
    }();
    return *instance;
}

}  // namespace

void set_log_level(std::string_view level) {
    logger().set_level(parse_level(level));
}

bool internal::logs(int level) {
    return logger().should_log(static_cast<spdlog::level::level_enum>(level));
}

void internal::log(int level, std::string_view message) {
    logger().log(static_cast<spdlog::level::level_enum>(level), spdlog::string_view_t(message.data(), message.size()));
}

}  // namespace tenon
