#include "compiler.hpp"

#include <nvrtc.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <stdexcept>
#include <vector>

namespace tenon::cuda_custom {
namespace {

struct EmbeddedFile {
    const char* name;
    const char* text;
};

constexpr EmbeddedFile embedded_files[] = {
#include "embedded_kernels.inc"
};

std::vector<const char*> fixed_options() {
    std::vector<const char*> options{"--std=c++17", "--device-as-default-execution-space"};
    if (compiler_version() >= 12040) options.push_back("--minimal");
    // NVRTC's own cache would keep a second copy of everything.
    if (compiler_version() >= 12090) options.push_back("--no-cache");
    return options;
}

void check(nvrtcResult result) {
    if (result != NVRTC_SUCCESS) throw std::runtime_error(std::string("NVRTC: ") + nvrtcGetErrorString(result));
}

struct DestroyProgram {
    void operator()(nvrtcProgram program) const { nvrtcDestroyProgram(&program); }
};

using ProgramOwner = std::unique_ptr<std::remove_pointer_t<nvrtcProgram>, DestroyProgram>;

/// Starts each kernel's body with `await_earlier_kernels`. One that lacked it would race, so none is left to remember.
std::string with_waits(std::string text) {
    constexpr const char* call = " await_earlier_kernels();";
    for (std::size_t at = text.find("\nKERNEL"); at != std::string::npos; at = text.find("\nKERNEL", at)) {
        at = text.find('{', at);
        if (text.find(call, at) >= text.find("\n}", at)) text.insert(at + 1, call);
    }
    return text;
}

ProgramOwner create_program(const std::string& source) {
    std::deque<std::string> files;
    std::vector<const char*> names;
    std::vector<const char*> texts;
    for (const EmbeddedFile& file : embedded_files) {
        names.push_back(file.name);
        texts.push_back(files.emplace_back(with_waits(file.text)).c_str());
    }
    nvrtcProgram program = nullptr;
    check(nvrtcCreateProgram(&program, source.c_str(), "generated.cu", static_cast<int>(names.size()), texts.data(),
                             names.data()));
    return ProgramOwner(program);
}

/// One of the results that NVRTC hands out through a pair of calls.
std::string result_of(nvrtcProgram program, nvrtcResult (*get_size)(nvrtcProgram, std::size_t*),
                      nvrtcResult (*get)(nvrtcProgram, char*)) {
    std::size_t size = 0;
    check(get_size(program, &size));
    std::string result(size, '\0');
    check(get(program, result.data()));
    return result;
}

/// The newest architecture that NVRTC knows and that is no newer than `architecture`.
int closest_architecture(int architecture) {
    int count = 0;
    check(nvrtcGetNumSupportedArchs(&count));
    std::vector<int> known(count);
    check(nvrtcGetSupportedArchs(known.data()));
    std::erase_if(known, [&](int each) { return each > architecture || each < 70; });
    if (known.empty())
        throw std::runtime_error("a GPU of architecture sm_" + std::to_string(architecture) + " is too old");
    return *std::max_element(known.begin(), known.end());
}

}  // namespace

int compiler_version() {
    int major = 0;
    int minor = 0;
    check(nvrtcVersion(&major, &minor));
    return 1000 * major + 10 * minor;
}

Compiler::Compiler(int architecture, DiskCache cache) : cache_(std::move(cache)) {
    const int target = closest_architecture(architecture);
    knows_architecture_ = target == architecture;
    target_option_ = (knows_architecture_ ? "-arch=sm_" : "-arch=compute_") + std::to_string(target);
    if (knows_architecture_ && target == 90) target_option_ += "a";  // with the instructions that only Hopper has

    std::string files;
    for (const EmbeddedFile& file : embedded_files) files.append(file.name).append(file.text);
    key_prefix_ = "NVRTC " + std::to_string(compiler_version()) + " " + target_option_;
    for (const char* option : fixed_options()) key_prefix_.append(" ").append(option);
    key_prefix_ += " " + digest(files) + "\n";
}

std::string Compiler::image(const std::string& source) const {
    const std::string key = key_prefix_ + source;
    if (std::optional<std::string> cached = cache_.find(key)) return std::move(*cached);
    std::string compiled = compile(source);
    cache_.store(key, compiled);
    return compiled;
}

std::string Compiler::compile(const std::string& source) const {
    const ProgramOwner program = create_program(source);
    std::vector<const char*> options = fixed_options();
    options.push_back(target_option_.c_str());
    const nvrtcResult result = nvrtcCompileProgram(program.get(), static_cast<int>(options.size()), options.data());
    if (result != NVRTC_SUCCESS) {
        const std::string log = result_of(program.get(), nvrtcGetProgramLogSize, nvrtcGetProgramLog);
        throw std::runtime_error(std::string("NVRTC: ") + nvrtcGetErrorString(result) + "\n" + log.c_str() + source);
    }
    if (knows_architecture_) return result_of(program.get(), nvrtcGetCUBINSize, nvrtcGetCUBIN);
    return result_of(program.get(), nvrtcGetPTXSize, nvrtcGetPTX);
}

}  // namespace tenon::cuda_custom
