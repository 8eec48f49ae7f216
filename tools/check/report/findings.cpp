#include "findings.hpp"

#include <tenon/core/error.hpp>

#include <filesystem>

namespace tenon::check {

Findings::Findings(const CheckArguments& given) : arguments(given) {
    std::set<std::filesystem::path> taken;
    for (const auto& [path, form] :
         {std::pair(given.json, &as_json), std::pair(given.junit, &as_junit), std::pair(given.html, &as_page)}) {
        if (path.empty()) continue;
        if (!taken.insert(std::filesystem::absolute(path).lexically_normal()).second)
            fail(path, " is given for two reports");
        files_.push_back({std::make_unique<internal::AtomicFile>(path), form});
    }
}

void Findings::add(Result result) {
    ++(result.verdict == Verdict::passed ? passed : result.verdict == Verdict::skipped ? skipped : failed);
    for (const std::string& kernel : result.kernels) ++uses[kernel];
    compared += result.compared;
    undefined += result.undefined;
    if (!files_.empty()) results.push_back(std::move(result));
}

void Findings::write_files() {
    for (const auto& [file, form] : files_) {
        file->write(form(*this));
        file->commit();
    }
}

std::string Findings::title() const {
    return text_of("Checking ", subject.plugins, " on ", subject.device, arguments.against.empty() ? "" : " against ",
                   arguments.against, " with seed ", arguments.seed);
}

std::string Findings::tally() const {
    return text_of(passed, " passed, ", failed, " failed", skipped > 0 ? text_of(", ", skipped, " skipped") : "");
}

std::set<std::string> Findings::unreached() const {
    std::set<std::string> kernels = subject.kernels;
    std::erase_if(kernels, [&](const std::string& kernel) { return uses.contains(kernel); });
    return kernels;
}

std::vector<std::string> details_of(const Result& failure) {
    std::vector<std::string> lines;
    if (!failure.call.empty()) lines.push_back(failure.call);
    if (!failure.call.empty() || !failure.suspects.empty()) lines.push_back("kernels: " + joined(failure.suspects));
    if (!failure.case_file.empty()) lines.push_back("case file: " + failure.case_file);
    if (!failure.case_file_error.empty()) lines.push_back("no case file: " + failure.case_file_error);
    return lines;
}

}  // namespace tenon::check
