// Running the programs as a user's shell does.
#pragma once

#include <sys/wait.h>

#include "testing.hpp"

namespace tenon::test {

struct Outcome {
    int status;
    std::string output;
};

/// Runs a shell command in the programs' folder, and collects stdout and stderr together.
inline Outcome shell(const std::string& command) {
    FILE* pipe = popen(("cd '" + program_folder() + "' && (" + command + ") 2>&1").c_str(), "r");
    std::string output;
    for (int letter = 0; (letter = std::fgetc(pipe)) != EOF;) output += static_cast<char>(letter);
    const int status = pclose(pipe);
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, output};
}

inline void expect_failure(const std::string& command, const std::string& fragment) {
    const Outcome outcome = shell(command);
    EXPECT_GT(outcome.status, 0) << command;
    EXPECT_LT(outcome.status, 126) << command;
    EXPECT_HOLDS(outcome.output, fragment);
}

}  // namespace tenon::test
