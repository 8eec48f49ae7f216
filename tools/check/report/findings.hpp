// All that a run of `tenon check` has found, and the files that it is written to.
#pragma once

#include <map>

#include "../jobs/job.hpp"
#include "io/atomic_file.hpp"

namespace tenon::check {

class Findings {
public:
    /// Throws at once if a report could not be written.
    explicit Findings(const CheckArguments& arguments);

    void add(Result result);
    void write_files();

    /// "Checking mine,cpu_reference on cpu with seed 0".
    std::string title() const;
    /// "12 passed, 0 failed, 3 skipped".
    std::string tally() const;
    std::set<std::string> unreached() const;

    const CheckArguments& arguments;
    Subject subject;
    /// Kept only if there is a file to write.
    std::vector<Result> results;
    /// For each kernel, the jobs that ran it.
    std::map<std::string, int> uses;
    int passed = 0;
    int failed = 0;
    int skipped = 0;
    std::size_t compared = 0;
    std::size_t undefined = 0;

private:
    struct File {
        std::unique_ptr<internal::AtomicFile> file;
        std::string (*form)(const Findings&);
    };

    std::vector<File> files_;
};

/// The lines that follow a failure's reason.
std::vector<std::string> details_of(const Result& failure);

std::string as_json(const Findings& findings);
std::string as_junit(const Findings& findings);
std::string as_page(const Findings& findings);

}  // namespace tenon::check
