// Running `tenon check` inside a test.
#pragma once

#include <tenon/verify.hpp>

#include <filesystem>
#include <sstream>

#include "check/command.hpp"
#include "testing.hpp"

namespace tenon::test {

/// What a run printed and returned.
struct Report {
    explicit Report(const check::CheckArguments& arguments) {
        std::ostringstream stream;
        status = check::run_command(arguments, stream);
        text = stream.str();
    }

    bool has(std::string_view fragment) const { return text.find(fragment) != std::string::npos; }

    std::string last_line() const {
        const std::size_t start = text.rfind('\n', text.size() - 2) + 1;
        return text.substr(start, text.size() - 1 - start);
    }

    int status = 0;
    std::string text;
};

/// Collects the case files of failures while it lives.
class CaseFolder : public TemporaryFolder {
public:
    CaseFolder() { set_case_folder(path()); }
    ~CaseFolder() { set_case_folder(previous_); }

    std::vector<std::string> files() const {
        std::vector<std::string> paths;
        for (const auto& entry : std::filesystem::directory_iterator(path())) paths.push_back(entry.path());
        return paths;
    }

private:
    std::string previous_ = case_folder();
};

inline std::string faulty_folder() {
    return program_folder() + "/../lib/faulty";
}

/// Selects a plugin with a planted fault.
inline BackendScope faulty_backend(const std::string& name) {
    add_plugin_folder(faulty_folder());
    return BackendScope(name);
}

}  // namespace tenon::test
