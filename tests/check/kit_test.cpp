// The commands for bringing up a backend, as a shell runs them: with workers, and with their reports.
#include <nlohmann/json.hpp>

#include <fstream>

#include "../tools/shell.hpp"
#include "report.hpp"
#include "testing/case.hpp"

namespace tenon::test {
namespace {

using Json = nlohmann::json;

class Kit : public ::testing::Test {
protected:
    /// Runs `tenon` in the folder.
    Outcome tenon(const std::string& backend, const std::string& arguments) const {
        return shell(text_of("cd '", folder.path(), "' && TENON_CASE_DIR=. TENON_PLUGIN_PATH='", faulty_folder(), ":",
                             program_folder(), "/../lib/core_tests' TENON_BACKEND=", backend, " '", program_folder(),
                             "/tenon' ", arguments));
    }

    std::string read(const std::string& name) const {
        std::ifstream file(folder.path() + "/" + name);
        return {std::istreambuf_iterator<char>(file), {}};
    }

    Json first_failure() const {
        const Json report = Json::parse(read("report.json"));
        for (const Json& result : report["results"]) {
            if (result["verdict"] == "failed") return result;
        }
        return {};
    }

    TemporaryFolder folder;
};

TEST_F(Kit, AWorkerReportsWhatOneProcessDoes) {
    const std::string arguments = "check --op exp --samples 3 --verbose";
    const Outcome outcome = tenon("skips_last_element", arguments);
    EXPECT_EQ(outcome.status, 1);
    EXPECT_HOLDS(outcome.output, "case file: ");
    EXPECT_EQ(outcome.output, tenon("skips_last_element", arguments + " --in-process").output);
}

TEST_F(Kit, ACrashIsNamedAndShrunk) {
    const Outcome outcome = tenon("crashes", "check --op mm --samples 3 --json report.json");
    EXPECT_EQ(outcome.status, 1);
    const Json failure = first_failure();
    EXPECT_EQ(failure["reason"], "kernel matmul crashes/default crashed (Aborted)") << outcome.output;
    const std::string file = failure["case_file"];
    for (const auto& [name, value] : differential::read_case(folder.path() + "/" + file).args)
        EXPECT_LE(value.tensor.numel(), 3) << name;
    EXPECT_HOLDS(tenon("crashes", "check " + file + " " + file).output, "(Aborted)\n0 passed, 2 failed");
    EXPECT_EQ(tenon("cpu_reference", "check " + file).output, "1 passed, 0 failed\n");
    EXPECT_HOLDS(tenon("crashes_early", "check " + file).output,
                 "kernel matmul crashes_early/default crashed in prepare");
    EXPECT_HOLDS(tenon("hangs", "check --timeout 0.5 " + file + " " + file).output,
                 "hangs/default hung (no return within 0.5 s)\nskipped ");
}

TEST_F(Kit, ADeviceThatCrashesOnEveryWaitEndsTheRun) {
    const Outcome outcome = tenon("lost_device", "check --op exp --samples 1");
    EXPECT_EQ(outcome.status, 1);
    EXPECT_HOLDS(outcome.output, "the backend crashed");
}

TEST_F(Kit, NamesAndMessagesStayText) {
    const Outcome outcome =
        tenon("speaks_markup", "check --op mm --samples 3 --json report.json --junit report.xml --html report.html");
    EXPECT_HOLDS(outcome.output, "]]>\\x0a9 passed\\x1b[2J");
    EXPECT_HOLDS(first_failure()["reason"].get<std::string>(),
                 "<script>alert(\"&\")</script>]]>\n9 passed\x1b[2J\uFFFD");
    tenon("speaks_markup", "coverage decode --sizes small --seconds 0 --html coverage.html");
    for (const char* file : {"report.xml", "report.html"})
        EXPECT_HOLDS(read(file),
                     "&#60;script&#62;alert(&#34;&#38;&#34;)&#60;/script&#62;]]&#62;&#10;9 passed?[2J\uFFFD");
    for (const char* file : {"report.xml", "report.html", "coverage.html"}) {
        EXPECT_HOLDS(read(file), "speaks_markup/&#60;i&#62;");
        for (const char* markup : {"<script", "<i>"}) EXPECT_LACKS(read(file), markup);
    }
}

TEST_F(Kit, ARunThatCannotStartReplacesTheOldReport) {
    EXPECT_EQ(tenon("cpu_reference", "check --op neg --samples 2 --json report.json --junit report.xml").status, 0);
    EXPECT_HOLDS(read("report.xml"), R"(<testsuite name="neg" tests="2" failures="0")");
    EXPECT_EQ(tenon("abacus", "check --json report.json").status, 1);
    EXPECT_HOLDS(first_failure()["reason"].get<std::string>(), "no such device or plugin as 'abacus'");
    EXPECT_EQ(tenon("cpu_reference", "check --forward-only --json report.json").status, 1);
    EXPECT_HOLDS(first_failure()["reason"].get<std::string>(), "for an ONNX model, and none was given");
    EXPECT_HOLDS(tenon("cpu_reference", "check --json same --junit ./same").output, "is given for two reports");
}

TEST_F(Kit, CoverageTellsWhatRunsEachOp) {
    const Tensor weight = randn({4, 4});
    save_onnx([&](const Tensors& in) { return Tensors{cumsum(softmax(matmul(in[0], weight), -1), 0)}; },
              {weight.clone()}, folder.path() + "/model.onnx");
    const auto routes = [&](const char* backend) {
        EXPECT_EQ(tenon(backend, "coverage model.onnx --seconds 0 --json report.json").status, 0);
        const Json report = Json::parse(read("report.json"));
        EXPECT_TRUE(std::ranges::is_sorted(report["ops"], std::greater(),
                                           [](const Json& op) { return op["ms"].get<double>(); }));
        std::map<std::string, std::string> found;
        for (const Json& op : report["ops"]) found[op["op"]] = op["route"];
        return found;
    };
    using Routes = std::map<std::string, std::string>;
    EXPECT_EQ(routes("toy"), (Routes{{"matmul", "taken"}, {"softmax", "decomposed"}, {"scan", "host"}}));
    EXPECT_EQ(routes("rounds_to_tf32,cpu_reference"),
              (Routes{{"matmul", "taken"}, {"softmax", "decomposed"}, {"scan", "left"}}));
}

TEST_F(Kit, BenchTimesAnOpOnTwoBackends) {
    const std::string lines =
        tenon("drops_nan", "bench --ops eye --against cpu_reference --seconds 0 --html report.html").output;
    const Json line = Json::parse(lines.substr(lines.rfind("{\"op\"")));
    EXPECT_EQ(line["kernels"], Json::array({"map drops_nan/default"}));
    EXPECT_EQ(line["against"]["kernels"], Json::array({"map cpu_reference/default"}));
    EXPECT_DOUBLE_EQ(line["speedup"], line["against"]["forward_ms"].get<double>() / line["forward_ms"].get<double>());
    EXPECT_HOLDS(read("report.html"), ">on cpu_reference<");
}

TEST_F(Kit, NewPluginOverwritesNothingAndTakesOnlyPlainNames) {
    EXPECT_EQ(tenon("cpu", "new-plugin acme --kind kernel").status, 0);
    EXPECT_HOLDS(read("acme/plugin.cpp"), "TENON_PLUGIN(\"acme\"");
    folder.write("acme/plugin.cpp", "mine");
    EXPECT_HOLDS(tenon("cpu", "new-plugin acme --kind device").output, "it exists");
    EXPECT_EQ(read("acme/plugin.cpp"), "mine");
    for (const char* name : {"../up", "'a\"b'", "cuda_fast", "''"})
        EXPECT_HOLDS(tenon("cpu", text_of("new-plugin ", name, " --kind kernel")).output, "cannot name a plugin");
}

}  // namespace
}  // namespace tenon::test
