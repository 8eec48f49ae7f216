// Checking every kernel call of a running program.
#pragma once

#include <tenon/core/error.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// A kernel has given a wrong result, or written where it must not.
class KernelFault : public Error {
public:
    using Error::Error;
    ~KernelFault() override;
};

/// Whether every kernel call is recomputed on cpu_reference (TENON_VERIFY). The first disagreement throws a
/// KernelFault, and writes a case file that `tenon check FILE` replays.
bool verification_enabled();
void set_verification_enabled(bool enabled);

/// Where the case files of failures go (TENON_CASE_DIR). By default `tenon-cases` in the working directory.
std::string case_folder();
void set_case_folder(const std::string& folder);

}  // namespace tenon
#pragma GCC visibility pop
