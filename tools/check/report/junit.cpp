// `--junit`: a suite for each op, and a test case for each sample, file or model.
#include <tenon/core/error.hpp>

#include "findings.hpp"
#include "page.hpp"

namespace tenon::check {
namespace {

struct Suite {
    void add(const Result& result) {
        ++tests;
        failures += result.verdict == Verdict::failed ? 1 : 0;
        skipped += result.verdict == Verdict::skipped ? 1 : 0;
        seconds += result.seconds;
    }

    std::string counts() const {
        return text_of(R"(tests=")", tests, R"(" failures=")", failures, R"(" errors="0" skipped=")", skipped,
                       R"(" time=")", formatted("%.3f", seconds), "\"");
    }

    int tests = 0;
    int failures = 0;
    int skipped = 0;
    double seconds = 0;
    std::string cases;
};

std::string test_case(const Result& result) {
    const std::string start = text_of(R"(    <testcase classname=")", escaped(result.group), R"(" name=")",
                                      escaped(result.name), R"(" time=")", formatted("%.3f", result.seconds), "\"");
    if (result.verdict == Verdict::passed) return start + "/>\n";
    if (result.verdict == Verdict::skipped) {
        const std::string reason = result.reason.empty() ? "it used nothing of the backend" : result.reason;
        return text_of(start, R"(><skipped message=")", escaped(reason), "\"/></testcase>\n");
    }
    std::string details = result.reason;
    for (const std::string& line : details_of(result)) details += "\n" + line;
    return text_of(start, R"(><failure message=")", escaped(result.reason), "\">", escaped(details),
                   "</failure></testcase>\n");
}

}  // namespace

std::string as_junit(const Findings& findings) {
    Suite whole;
    std::map<std::string, Suite> suites;
    for (const Result& result : findings.results) {
        whole.add(result);
        suites[result.group].add(result);
        suites[result.group].cases += test_case(result);
    }
    std::string xml = text_of("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"",
                              escaped(findings.title()), "\" ", whole.counts(), ">\n");
    for (const auto& [name, suite] : suites)
        xml += text_of("  <testsuite name=\"", escaped(name), "\" ", suite.counts(), ">\n", suite.cases,
                       "  </testsuite>\n");
    return xml + "</testsuites>\n";
}

}  // namespace tenon::check
