// The readers as fuzzers see them. Each has its first inputs in the folder of its name under tests/samples.
#pragma once

#include <tenon/data/audio.hpp>
#include <tenon/data/csv.hpp>
#include <tenon/data/idx.hpp>
#include <tenon/data/image.hpp>
#include <tenon/data/json.hpp>
#include <tenon/data/npy.hpp>
#include <tenon/data/standard_sets.hpp>
#include <tenon/io/safetensors.hpp>
#include <tenon/onnx.hpp>
#include <tenon/ops/create.hpp>
#include <tenon/text/tokenizer.hpp>

#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <stdexcept>

namespace tenon::fuzz {

struct Target {
    const char* name;
    /// `choice` varies the options.
    Tensors (*read)(const std::string& path, std::size_t choice);
};

inline Tensors values_of(const std::map<std::string, Tensor>& tensors) {
    Tensors values;
    for (const auto& [name, tensor] : tensors) values.push_back(tensor);
    return values;
}

inline Tensors read_csv(const std::string& path, std::size_t choice) {
    const data::CsvOptions options[] = {{},
                                        {.columns = {"b"}},
                                        {.header = true, .decimal = ','},
                                        {.missing = 0, .dtype = DType::u8},
                                        {.missing = 0, .class_columns = {"a"}},
                                        {.skip_columns = {0}, .skip_empty_rows = true, .comments = false}};
    return {data::read_csv(path, options[choice % std::size(options)]).values};
}

inline Tensors read_image(const std::string& path, std::size_t choice) {
    return {data::read_image(path, static_cast<data::ImageMode>(choice % 3))};
}

inline Tensors read_audio(const std::string& path, std::size_t choice) {
    const data::ReadAudioOptions options[] = {{}, {.normalize = false}, {.frame_offset = 1, .num_frames = 5}};
    return {data::read_audio(path, options[choice % std::size(options)]).waveform};
}

inline Tensors read_weights(const std::string& path, std::size_t /*choice*/) {
    return values_of(load_tensors(path).tensors);
}

/// Reads an index in a folder that has the sample's shards, and nothing else.
inline Tensors read_shards(const std::string& path, std::size_t choice) {
    struct Folder {
        std::string path = std::filesystem::temp_directory_path() / "tenon-shards-XXXXXX";

        Folder() {
            if (mkdtemp(path.data()) == nullptr) throw std::runtime_error("cannot make a folder");
            save({{"bias", ones(2)}}, path + "/1.safetensors");
            save({{"weight", ones({2, 3})}}, path + "/2.safetensors");
        }
        ~Folder() { std::filesystem::remove_all(path); }
    };
    static const Folder folder;
    const std::string index = folder.path + "/index";
    std::filesystem::remove(index);
    std::filesystem::create_symlink(path, index);
    return named(path, [&] { return read_weights(index, choice); });
}

inline Tensors read_tokenizer(const std::string& path, std::size_t choice) {
    const Tokenizer tokenizer = load_tokenizer(path);
    return named(path, [&] {
        const Tensor ids = tokenizer
                               .encode_pairs({"<s> ab  aab\u00E9 b1"}, {"e\u0301\r\n\u4E16 <s>A"},
                                             {.split_special_tokens = choice % 2 == 0, .max_length = choice % 200})
                               .input_ids;
        tokenizer.decode({0, 1, 2, 3, 4, 5, 6, 7});
        return Tensors{ids};
    });
}

inline constexpr Target targets[] = {
    {"audio", read_audio},
    {"bmp", read_image},
    {"cifar", [](const std::string& path, std::size_t) { return Tensors{data::read_cifar10_batch(path).images}; }},
    {"csv", read_csv},
    {"idx", [](const std::string& path, std::size_t) { return Tensors{data::read_idx(path)}; }},
    {"image", read_image},
    {"json", [](const std::string& path, std::size_t) { return values_of(data::read_json(path)); }},
    {"npy", [](const std::string& path, std::size_t) { return Tensors{data::read_npy(path)}; }},
    {"npz", [](const std::string& path, std::size_t) { return values_of(data::read_npz(path)); }},
    {"onnx", [](const std::string& path, std::size_t) { return load_onnx(path).parameters(); }},
    {"safetensors", read_weights},
    {"shards", read_shards},
    {"tiff", read_image},
    {"tokenizer", read_tokenizer},
    {"torch", read_weights},
    {"webp", read_image},
};

/// Whether the target accepts a file of these bytes. It must give tensors whose memory can be read, or an Error that
/// names the file; anything else is thrown on.
inline bool accepts(const Target& target, std::string_view bytes) {
    static const int file = memfd_create("input", MFD_CLOEXEC);
    if (ftruncate(file, 0) != 0 || pwrite(file, bytes.data(), bytes.size(), 0) != std::ssize(bytes))
        throw std::runtime_error("cannot write the input");
    const std::string path = text_of("/proc/self/fd/", file);
    try {
        for (const Tensor& tensor : target.read(path, bytes.size())) {
            std::string copy(tensor.array().layout().extent_bytes(), '\0');
            tensor.array().storage()->read(tensor.array().offset(), copy.data(), copy.size());
        }
        return true;
    } catch (const OutOfMemory&) {
        throw;
    } catch (const Error& error) {
        if (std::string_view(error.what()).find(path) == std::string_view::npos) throw;
        return false;
    }
}

}  // namespace tenon::fuzz
