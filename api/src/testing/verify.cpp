#include <tenon/verify.hpp>
#include "verifier.hpp"

#include <cstdlib>
#include <filesystem>

namespace tenon {
namespace differential {
namespace {

/// Writes a case file that replaces no other, and says where.
std::string keep(const Case& record) {
    try {
        std::string path;
        for (int number = 1; path.empty() || std::filesystem::exists(path); ++number) {
            path = text_of(case_folder(), "/verify-", record.op.substr(internal_prefix.size()), "-", number, ".json");
        }
        write_case(record, path);
        return "Replay it with: tenon check " + path;
    } catch (const std::exception& error) {
        return text_of("No case file was written: ", error.what());
    }
}

class ProgramVerifier : public Verifier {
    std::string report(const Case& record) override {
        return text_of("TENON_VERIFY: ", record.note, ". ", keep(record));
    }
};

/// Reports a misspelt TENON_VERIFY at the first op, since nothing could catch it while the library loads.
class Misspelling : public Observer {
public:
    explicit Misspelling(std::string_view value) : value_(value) {}

    void run(const Op&, const Call&, const KernelInfo&, const std::function<void()>&) override {
        fail("TENON_VERIFY=", value_, ": use 0 or 1");
    }

private:
    std::string value_;
};

std::string environment(const char* name, const char* otherwise) {
    const char* value = std::getenv(name);
    return value != nullptr && *value != '\0' ? value : otherwise;
}

struct State {
    ProgramVerifier verifier;
    std::atomic<bool> enabled = false;
    std::mutex folder_mutex;
    std::string folder = environment("TENON_CASE_DIR", "tenon-cases");
};

State& state() {
    static auto* const instance = new State;
    return *instance;
}

[[maybe_unused]] const bool environment_is_read = [] {
    const std::string value = environment("TENON_VERIFY", "0");
    if (value == "1") set_verification_enabled(true);
    if (value != "1" && value != "0") {
        static auto* const misspelling = new Misspelling(value);
        set_default_observer(misspelling);
    }
    return true;
}();

}  // namespace
}  // namespace differential

KernelFault::~KernelFault() = default;

bool verification_enabled() {
    return differential::state().enabled;
}

void set_verification_enabled(bool enabled) {
    differential::state().enabled = enabled;
    set_default_observer(enabled ? &differential::state().verifier : nullptr);
}

std::string case_folder() {
    const std::lock_guard lock(differential::state().folder_mutex);
    return differential::state().folder;
}

void set_case_folder(const std::string& folder) {
    const std::lock_guard lock(differential::state().folder_mutex);
    differential::state().folder = folder;
}

}  // namespace tenon
