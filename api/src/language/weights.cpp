// A model's folder. Weights pass from the mapped file to their place a few rows at a time, so loading takes little more
// memory than its result.
#include <tenon/autograd.hpp>
#include <tenon/core/settings.hpp>
#include <tenon/io/mapped_weights.hpp>
#include <tenon/io/safetensors.hpp>
#include <tenon/language/model.hpp>
#include <tenon/nn/init_scope.hpp>
#include <tenon/ops.hpp>

#include <filesystem>

#include "io/atomic_file.hpp"
#include "io/mapped_file.hpp"

namespace tenon {
namespace {

namespace fs = std::filesystem;

constexpr const char* weight_files[] = {"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
                                        "pytorch_model.bin.index.json"};
constexpr const char* other_files[] = {"config.json",           "generation_config.json",  "tokenizer.json",
                                       "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"};

std::string find_weights(const std::string& folder) {
    for (const char* name : weight_files) {
        std::error_code ignored;
        if (fs::exists(fs::symlink_status(fs::path(folder) / name, ignored))) return fs::path(folder) / name;
    }
    fail(folder, ": it has neither model.safetensors nor model.safetensors.index.json");
}

/// Takes each tensor of a file once.
class Reader {
public:
    explicit Reader(const std::string& path) : file_(path), left_(file_.tensors()) {
        // Older files hold the rotary embedding's frequencies, which follow from the configuration.
        std::erase_if(left_, [](const auto& entry) { return entry.first.ends_with(".rotary_emb.inv_freq"); });
        for (const auto& [name, tensor] : left_) part_size_ += tensor.numel() / 4096;
        part_size_ = std::max<std::int64_t>(part_size_, 1 << 14);
    }

    bool has(const std::string& name) const { return left_.contains(name); }

    DType stored_dtype() const {
        const auto norm = left_.find("model.norm.weight");
        return norm != left_.end() && is_floating(norm->second.dtype()) ? norm->second.dtype() : DType::f32;
    }

    /// A tied tensor may be stored under either name or both.
    void merge_tied(const std::string& name, const std::string& other) {
        auto entry = left_.extract(other);
        if (entry.empty()) return;
        const Tensor& second = entry.mapped();
        const Tensor& first = left_.emplace(name, second).first->second;
        if (first.is_same(second)) return;
        bool is_equal = first.shape() == second.shape() && first.dim() == 2;
        if (is_equal) {
            for_each_part(first, [&](const Tensor& part, std::int64_t start) {
                const Tensor twin = second.narrow(0, start, part.size(0));
                is_equal = is_equal && equal(part, twin.to(part.device()).to(part.dtype()));
                file_.release(twin);
            });
        }
        if (!is_equal) fail(name, " and ", other, " differ, although config.json has tie_word_embeddings");
    }

    Tensor take_floating(const std::string& name, const Shape& shape, DType dtype) {
        const Tensor stored = take(name, shape);
        if (!is_floating(stored.dtype())) fail(name, " is ", stored.dtype(), ", but must be floating");
        return copied(stored, dtype);
    }

    QuantizedMatrix take_codes(const std::string& layer, const Shape& shape, std::optional<Quantization> wanted) {
        const std::int64_t size = QuantizedMatrix::group_size, groups = (shape[1] + size - 1) / size;
        const bool is_wide = left_.at(layer + ".codes").dtype() == DType::i8;
        if (!is_wide && wanted == Quantization::int8) fail(layer, " is stored in int4, so it cannot have int8");
        const Tensor codes = take(layer + ".codes", {shape[0], groups * size / (is_wide ? 1 : 2)});
        if (!is_wide && codes.dtype() != DType::u8) fail(layer, ".codes is ", codes.dtype(), ", but must be i8 or u8");
        if (is_wide && wanted == Quantization::int4)
            fail(layer, " is stored in int8; quantise the original weights to get int4");
        return {copied(codes, codes.dtype()), take_floating(layer + ".scales", {shape[0], groups}, DType::bf16)};
    }

    QuantizedMatrix take_quantized(const std::string& name, const Shape& shape, Quantization format) {
        const Tensor stored = take(name, shape);
        QuantizedMatrix whole;
        for_each_part(stored, [&](const Tensor& part, std::int64_t start) {
            const auto [codes, scales] = named(name, [&] { return quantize(part, format); });
            if (start == 0)
                whole = {empty({shape[0], codes.size(1)}, {codes.dtype()}),
                         empty({shape[0], scales.size(1)}, {DType::bf16})};
            whole.codes.narrow(0, start, part.size(0)).copy_(codes);
            whole.scales.narrow(0, start, part.size(0)).copy_(scales);
        });
        return whole;
    }

    void require_all_taken() const {
        if (left_.empty()) return;
        fail("it has ", left_.size(), " tensors for which config.json has no place, such as ", left_.begin()->first);
    }

private:
    Tensor take(const std::string& name, const Shape& shape) {
        const auto entry = left_.extract(name);
        if (entry.empty()) fail("it lacks ", name);
        if (entry.mapped().shape() != shape)
            fail(name, " is ", entry.mapped().shape(), ", but config.json makes it ", shape);
        return entry.mapped();
    }

    /// Calls `visit(some rows on the current device, the number of the first)`.
    template <class Visit>
    void for_each_part(const Tensor& stored, const Visit& visit) const {
        const std::int64_t count = stored.size(0);
        const std::int64_t rows =
            std::max<std::int64_t>(part_size_ * count / std::max<std::int64_t>(stored.numel(), 1), 1);
        for (std::int64_t start = 0; start < count; start += rows) {
            visit(stored.slice(0, start, start + rows).to(current_device()), start);
            // Reading a page maps its neighbours too, those that were given back included.
            file_.release(stored.slice(0, std::max<std::int64_t>(start - 16 * rows, 0), start + rows));
        }
    }

    Tensor copied(const Tensor& stored, DType dtype) const {
        const Tensor whole = empty(stored.shape(), {dtype});
        for_each_part(
            stored, [&](const Tensor& part, std::int64_t start) { whole.narrow(0, start, part.size(0)).copy_(part); });
        return whole;
    }

    MappedWeights file_;
    StateDict left_;
    /// In elements.
    std::int64_t part_size_ = 0;
};

/// These few weights cost the most accuracy for each byte saved.
Quantization format_of(const std::string& layer, Quantization wanted) {
    const bool is_sensitive = layer == "model.embed_tokens" || layer == "lm_head" || layer.ends_with(".v_proj");
    return is_sensitive ? Quantization::int8 : wanted;
}

void read_weights(LanguageModel& model, Reader& reader, std::optional<Quantization> wanted) {
    const bool is_tied = model.config().tie_word_embeddings;
    for (const std::string part : {".weight", ".codes", ".scales"}) {
        if (is_tied) reader.merge_tied("model.embed_tokens" + part, "lm_head" + part);
    }
    for (const auto& [name, module] : model.named_modules()) {
        auto* layer = dynamic_cast<nn::Quantizable*>(module);
        if (layer == nullptr) continue;
        const std::optional<Quantization> format = wanted ? format_of(name, *wanted) : wanted;
        if (is_tied && layer == &model.lm_head) {
            const nn::Embedding& table = model.model.embed_tokens;
            if (table.is_quantized()) layer->set_quantized({table.codes, table.scales});
        } else if (reader.has(name + ".codes")) {
            layer->set_quantized(reader.take_codes(name, layer->weight_shape(), format));
        } else if (format) {
            layer->set_quantized(reader.take_quantized(name + ".weight", layer->weight_shape(), *format));
        }
    }
    for (const auto& [name, parameter] : model.named_parameters())
        parameter.set_data(reader.take_floating(name, parameter.shape(), parameter.dtype()));
    reader.require_all_taken();
}

}  // namespace

LanguageModel load_language_model(const std::string& folder, const LanguageModelOptions& options) {
    const LanguageModelConfig config = load_language_model_config(folder);
    const std::string path = find_weights(folder);
    Reader reader(path);
    const bool is_quantized = options.quantize || reader.has("model.layers.0.mlp.up_proj.codes");
    const DType away_from_cpu = is_quantized ? DType::bf16 : reader.stored_dtype();
    const DType dtype = options.dtype.value_or(current_device().is_cpu() ? DType::f32 : away_from_cpu);
    const nn::InitScope hollow({.dtype = dtype, .device = current_device(), .shapes_only = true});
    LanguageModel model(config);
    const NoGrad no_grad;
    try {
        read_weights(model, reader, options.quantize);
    } catch (Error& error) {
        error.locate_in(path);
        throw;
    }
    model.eval();
    return model;
}

void save_language_model(const LanguageModel& model, const std::string& folder, const std::string& original) {
    load_language_model_config(original);
    for (const auto& [name, module] : model.named_modules()) {
        if (dynamic_cast<const nn::LowRankUpdate*>(module) != nullptr)
            fail(name, ": a model's folder has no place for an adapter; merge it first, or save it by itself");
    }
    std::error_code failure;
    if (fs::equivalent(folder, original, failure)) fail(folder, ": saving there would overwrite the original weights");
    fs::create_directories(folder, failure);
    if (failure) fail(folder, ": cannot make the folder: ", failure.message());

    StateDict state = model.state_dict();
    for (const std::string part : {".weight", ".codes", ".scales"}) {
        const auto head = state.find("lm_head" + part), table = state.find("model.embed_tokens" + part);
        if (head != state.end() && table != state.end() &&
            head->second.array().storage() == table->second.array().storage())
            state.erase(head);
    }
    save(state, fs::path(folder) / weight_files[0], {{"format", "pt"}});
    for (const char* name : other_files) {
        const std::string path = fs::path(original) / name;
        if (!fs::exists(path, failure)) continue;
        const auto file = named(path, [&] { return std::make_unique<internal::MappedFile>(path); });
        internal::write_atomically(fs::path(folder) / name, {file->bytes().data(), file->bytes().size()});
    }
}

}  // namespace tenon
