// `--json`. docs/kit/differential-testing.md describes the fields.
#include <nlohmann/json.hpp>

#include "findings.hpp"

namespace tenon::check {
namespace {

using Json = nlohmann::ordered_json;

Json json_of(const Result& result) {
    const char* verdict = result.verdict == Verdict::passed    ? "passed"
                          : result.verdict == Verdict::skipped ? "skipped"
                                                               : "failed";
    Json json{{"group", result.group}, {"name", result.name}, {"verdict", verdict}, {"seconds", result.seconds}};
    for (const auto& [name, text] : {std::pair("reason", &result.reason), std::pair("call", &result.call),
                                     std::pair("case_file", &result.case_file)}) {
        if (!text->empty()) json[name] = *text;
    }
    json["kernels"] = result.kernels;
    if (result.verdict == Verdict::failed) json["suspects"] = result.suspects;
    json["accuracy"] = Json::array();
    for (const Accuracy& each : result.accuracy)
        json["accuracy"].push_back(
            {{"op", each.op}, {"dtype", each.dtype}, {"share_of_tolerance", each.share_of_tolerance}});
    return json;
}

}  // namespace

std::string as_json(const Findings& findings) {
    const CheckArguments& arguments = findings.arguments;
    Json json{{"plugins", findings.subject.plugins},
              {"device", findings.subject.device},
              {"against", arguments.against.empty() ? "cpu_reference" : arguments.against},
              {"seed", arguments.seed},
              {"shard", arguments.shard},
              {"passed", findings.passed},
              {"failed", findings.failed},
              {"skipped", findings.skipped},
              {"kernels", findings.uses},
              {"unreached", findings.unreached()},
              {"results", Json::array()}};
    for (const Result& result : findings.results) json["results"].push_back(json_of(result));
    return json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace tenon::check
