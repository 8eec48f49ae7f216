#include "inspect.hpp"

#include <tenon/core/backend.hpp>
#include <tenon/data/audio.hpp>
#include <tenon/data/csv.hpp>
#include <tenon/data/idx.hpp>
#include <tenon/data/image.hpp>
#include <tenon/data/json.hpp>
#include <tenon/data/npy.hpp>
#include <tenon/data/standard_sets.hpp>
#include <tenon/io/safetensors.hpp>
#include "testing/case.hpp"

#include <filesystem>

#include "data/files/input_file.hpp"
#include "data/files/letter_case.hpp"
#include "data/image/formats.hpp"
#include "io/weight_format.hpp"
#include "printable.hpp"

namespace tenon::tools {
namespace {

using TensorsByName = std::map<std::string, Tensor>;

enum class Format { weights, npy, npz, audio, image, idx, cifar, json, csv };

/// By the content, or by the name where that is too short or too damaged to tell, so that the right reader complains.
Format format_of(const std::string& path) {
    const std::string start = internal::InputFile(path).read(4096);
    const std::string name = internal::folded(path.ends_with(".gz") ? path.substr(0, path.size() - 3) : path);
    using enum internal::WeightFormat;
    const internal::WeightFormat weights = internal::weight_format_of(start);
    // A zip archive starts with its first member's name.
    const bool is_npz = weights == zip && (name.ends_with(".npz") || start.find(".npy") < start.find("data.pkl"));
    const bool is_index = weights == json && start.find("\"weight_map\"") != start.npos;

    const std::pair<Format, bool> by_content[] = {
        {Format::npz, is_npz},
        {Format::weights,
         weights == safetensors || weights == legacy_torch || is_index || (weights == zip && !name.ends_with(".xlsx"))},
        {Format::npy, start.starts_with("\x93NUMPY")},
        {Format::audio, start.starts_with("fLaC") || (start.starts_with('R') && start.find("WAVE") == 8)},
        {Format::image, internal::image_format_of_content(start) != nullptr}};
    const std::pair<const char*, Format> by_name[] = {{".safetensors", Format::weights},
                                                      {".index.json", Format::weights},
                                                      {".pt", Format::weights},
                                                      {".pth", Format::weights},
                                                      {".ckpt", Format::weights},
                                                      {"model.bin", Format::weights},
                                                      {".npy", Format::npy},
                                                      {".npz", Format::npz},
                                                      {".wav", Format::audio},
                                                      {".flac", Format::audio},
                                                      {"ubyte", Format::idx},
                                                      {".idx", Format::idx},
                                                      {".bin", Format::cifar},
                                                      {".json", Format::json},
                                                      {".csv", Format::csv}};
    for (const auto& [format, matches] : by_content) {
        if (matches) return format;
    }
    for (const auto& [ending, format] : by_name) {
        if (name.ends_with(ending)) return format;
    }
    if (internal::image_format_of_name(path) != nullptr) return Format::image;
    if (start.starts_with(std::string_view("\0\0", 2))) return Format::idx;
    const std::size_t first = start.find_first_not_of("\xEF\xBB\xBF \t\r\n");
    return first != std::string::npos && start[first] == '{' ? Format::json : Format::csv;
}

void collect(const std::string& name, const differential::Argument& argument, TensorsByName& tensors) {
    if (argument.tensor.defined()) tensors[name] = Tensor(argument.tensor);
    for (std::size_t at = 0; at < argument.items.size(); ++at)
        collect(text_of(name, "/", at), argument.items[at], tensors);
}

TensorsByName read_case_tensors(const std::string& path) {
    const differential::Case call = differential::read_case(path);
    TensorsByName tensors;
    for (const auto& [name, value] : call.args) collect("args/" + name, value, tensors);
    collect("output_grads", std::vector<differential::Argument>(call.output_grads.begin(), call.output_grads.end()),
            tensors);
    for (const auto& [label, estimate] : call.expected) tensors[label] = Tensor(estimate.values);
    return tensors;
}

TensorsByName read_any_json(const std::string& path) {
    try {
        return read_case_tensors(path);
    } catch (const Error&) {
        return data::read_json(path);
    }
}

/// A tensor that has no name in its file has an empty one.
TensorsByName read_any(const std::string& path, Format format) {
    switch (format) {
        case Format::weights: return load_tensors(path).tensors;
        case Format::npz: return data::read_npz(path);
        case Format::audio: return {{"", data::read_audio(path).waveform}};
        case Format::npy: return {{"", data::read_npy(path)}};
        case Format::image: return {{"", data::read_image(path)}};
        case Format::idx: return {{"", data::read_idx(path)}};
        case Format::json: return read_any_json(path);
        case Format::csv: return {{"", data::read_csv(path, {.dtype = DType::f64}).values}};
        case Format::cifar: break;
    }
    const auto [images, labels] = data::read_cifar10_batch(path);
    return {{"images", images}, {"labels", labels}};
}

Metadata metadata_of(const std::string& path, Format format) {
    if (format == Format::weights) return load_tensors(path).metadata;
    if (format != Format::audio) fail(path, ": only files of weights and of sound have metadata");
    return {{"sample_rate", text_of(data::read_audio(path, {.num_frames = 0}).sample_rate)}};
}

/// In a plain loop, which needs no converted copy of a large tensor, and cannot wrap around.
std::string sum_of(const Tensor& tensor) {
    const Tensor packed = tensor.contiguous();
    long double total = 0;
    visit_dtype(packed.dtype(), [&]<class Stored>(Stored) {
        using Wide = std::conditional_t<std::is_integral_v<Stored>, std::int64_t, double>;
        for (const Stored element : packed.span<const Stored>()) total += convert<Wide>(element);
    });
    char text[64];
    std::snprintf(text, sizeof text, is_floating(packed.dtype()) ? "%.9Lg" : "%.0Lf", total);
    return total == total ? text : "nan";
}

}  // namespace

int inspect(const std::string& path, bool shows_metadata) {
    set_default_backend("cpu");
    const Format format = named(path, [&] { return format_of(path); });
    if (shows_metadata) {
        for (const auto& [key, value] : metadata_of(path, format)) std::puts(printable(key + ": " + value).c_str());
        return 0;
    }
    const TensorsByName tensors = read_any(path, format);
    constexpr std::size_t widest = 60;
    int name_width = 0;
    int shape_width = 0;
    for (const auto& [name, tensor] : tensors) {
        name_width = std::max<int>(name_width, std::min(name.size(), widest));
        shape_width = std::max<int>(shape_width, std::min(to_string(tensor.shape()).size(), widest));
    }
    for (const auto& [name, tensor] : tensors) {
        const std::string shown = printable(name.empty() ? std::filesystem::path(path).filename().string() : name);
        std::printf("%-*s  %-4s  %-*s  %s\n", name_width, shown.c_str(), name_of(tensor.dtype()), shape_width,
                    to_string(tensor.shape()).c_str(), sum_of(tensor).c_str());
    }
    return 0;
}

}  // namespace tenon::tools
