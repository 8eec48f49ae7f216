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

#include "allocation.hpp"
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

    void take_into(const std::string& name, const Tensor& whole) {
        const Tensor stored = take(name, whole.shape());
        if (is_floating(whole.dtype()) ? !is_floating(stored.dtype()) : stored.dtype() != whole.dtype())
            fail(name, " is ", stored.dtype(), ", which cannot stand for ", whole.dtype());
        for_each_part(
            stored, [&](const Tensor& part, std::int64_t start) { whole.narrow(0, start, part.size(0)).copy_(part); });
    }

    /// The format in which a layer is stored, if it is quantised.
    std::optional<Quantization> stored_format(const std::string& layer) const {
        const auto codes = left_.find(layer + ".codes");
        if (codes == left_.end()) return std::nullopt;
        return codes->second.dtype() == DType::u8 ? Quantization::int4 : Quantization::int8;
    }

    /// Fills `whole` with a layer's codes and scales, or with those of its weight.
    void take_quantized(const std::string& layer, const Shape& shape, const QuantizedMatrix& whole) {
        if (stored_format(layer)) {
            take_into(layer + ".codes", whole.codes);
            return take_into(layer + ".scales", whole.scales);
        }
        const Quantization format = whole.codes.dtype() == DType::u8 ? Quantization::int4 : Quantization::int8;
        for_each_part(take(layer + ".weight", shape), [&](const Tensor& part, std::int64_t start) {
            const QuantizedMatrix rows = named(layer, [&] { return quantize(part, format); });
            whole.codes.narrow(0, start, part.size(0)).copy_(rows.codes);
            whole.scales.narrow(0, start, part.size(0)).copy_(rows.scales);
        });
    }

    /// Throws unless the file has this tensor, in the shape that the configuration gives it.
    void require(const std::string& name, const Shape& shape) const {
        const auto found = left_.find(name);
        if (found == left_.end()) fail("it lacks ", name);
        if (found->second.shape() != shape)
            fail(name, " is ", found->second.shape(), ", but config.json makes it ", shape);
    }

    void require_all_taken() const {
        if (left_.empty()) return;
        fail("it has ", left_.size(), " tensors for which config.json has no place, such as ", left_.begin()->first);
    }

private:
    Tensor take(const std::string& name, const Shape& shape) {
        require(name, shape);
        return left_.extract(name).mapped();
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

    MappedWeights file_;
    StateDict left_;
    /// In elements.
    std::int64_t part_size_ = 0;
};

/// A layer that is to be quantised.
struct Packing {
    std::string name;
    nn::Quantizable* layer;
    /// The layouts of its codes and its scales.
    LayoutPtr codes;
    LayoutPtr scales;
};

std::optional<Quantization> format_of(const std::string& layer, const Reader& reader,
                                      std::optional<Quantization> wanted) {
    // These few weights lose the most accuracy for each byte saved.
    if (wanted && (layer == "model.embed_tokens" || layer == "lm_head" || layer.ends_with(".v_proj")))
        wanted = Quantization::int8;
    const std::optional<Quantization> stored = reader.stored_format(layer);
    if (stored && wanted && stored != wanted)
        fail(layer, " is stored in ", stored == Quantization::int4 ? "int4" : "int8",
             "; quantise the original weights instead");
    return stored ? stored : wanted;
}

std::vector<Packing> plan_packings(LanguageModel& model, const Reader& reader, std::optional<Quantization> wanted) {
    std::vector<Packing> packings;
    for (const auto& [name, module] : model.named_modules()) {
        auto* layer = dynamic_cast<nn::Quantizable*>(module);
        if (layer == nullptr || (layer == &model.lm_head && model.config().tie_word_embeddings)) continue;
        const std::optional<Quantization> format = format_of(name, reader, wanted);
        if (!format) continue;
        constexpr std::int64_t size = QuantizedMatrix::group_size;
        const std::int64_t rows = layer->weight_shape()[0], groups = (layer->weight_shape()[1] + size - 1) / size;
        const LayoutPtr codes = format == Quantization::int8 ? Layout::contiguous(DType::i8, {rows, groups * size})
                                                             : Layout::contiguous(DType::u8, {rows, groups * size / 2});
        reader.stored_format(name) ? reader.require(name + ".codes", codes->shape())
                                   : reader.require(name + ".weight", layer->weight_shape());
        packings.push_back({name, layer, codes, Layout::contiguous(DType::bf16, {rows, groups})});
    }
    return packings;
}

void read_parameters(const LanguageModel& model, Reader& reader) {
    const nn::NamedTensors parameters = model.named_parameters();
    std::vector<LayoutPtr> layouts;
    for (const auto& [name, parameter] : parameters) {
        reader.require(name, parameter.shape());
        layouts.push_back(Layout::contiguous(parameter.dtype(), parameter.shape()));
    }
    const Tensors tensors = language::allocate_together(layouts, current_device());
    for (std::size_t at = 0; at < parameters.size(); ++at) {
        reader.take_into(parameters[at].first, tensors[at]);
        parameters[at].second.set_data(tensors[at]);
    }
}

void read_weights(LanguageModel& model, Reader& reader, std::optional<Quantization> wanted) {
    const bool is_tied = model.config().tie_word_embeddings;
    for (const std::string part : {".weight", ".codes", ".scales"}) {
        if (is_tied) reader.merge_tied("model.embed_tokens" + part, "lm_head" + part);
    }
    const std::vector<Packing> packings = plan_packings(model, reader, wanted);
    std::vector<LayoutPtr> layouts;
    for (const Packing& each : packings) layouts.insert(layouts.end(), {each.codes, each.scales});
    const Tensors tensors = language::allocate_together(layouts, current_device());
    for (std::size_t at = 0; at < packings.size(); ++at) {
        const QuantizedMatrix matrix{tensors[2 * at], tensors[2 * at + 1]};
        reader.take_quantized(packings[at].name, packings[at].layer->weight_shape(), matrix);
        packings[at].layer->set_quantized(matrix);
    }
    const nn::Embedding& table = model.model.embed_tokens;
    if (is_tied && table.is_quantized()) model.lm_head.set_quantized({table.codes, table.scales});

    read_parameters(model, reader);
    reader.require_all_taken();
}

}  // namespace

LanguageModel load_language_model(const std::string& folder, const LanguageModelOptions& options) {
    const LanguageModelConfig config = load_language_model_config(folder);
    const std::string path = find_weights(folder);
    Reader reader(path);
    const bool is_quantized = options.quantize || reader.stored_format("model.layers.0.mlp.up_proj");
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
    if (is_quantized && !options.dtype && dtype == DType::f32) model.cache_dtype = DType::f16;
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
    for (const char* name : {weight_files[0], weight_files[1], weight_files[2], weight_files[3], "config.json"}) {
        if (fs::exists(fs::path(folder) / name, failure))
            fail(folder, ": it has a ", name,
                 ", and saving would overwrite that model; delete it, or name another folder");
    }
    fs::create_directories(folder, failure);
    if (failure) fail(folder, ": cannot make the folder: ", failure.message());

    StateDict state = model.state_dict();
    for (const std::string part : {".weight", ".codes", ".scales"}) {
        const auto head = state.find("lm_head" + part), table = state.find("model.embed_tokens" + part);
        if (head != state.end() && table != state.end() &&
            head->second.array().storage() == table->second.array().storage())
            state.erase(head);
    }
    if (model.config().tie_word_embeddings && (state.contains("lm_head.weight") || state.contains("lm_head.codes")))
        fail(folder, ": lm_head is no longer tied to the embedding, as config.json would say");
    save(state, fs::path(folder) / weight_files[0], {{"format", "pt"}});
    for (const char* name : other_files) {
        const std::string path = fs::path(original) / name;
        if (!fs::exists(path, failure)) continue;
        const auto file = named(path, [&] { return std::make_unique<internal::MappedFile>(path); });
        internal::write_atomically(fs::path(folder) / name, {file->bytes().data(), file->bytes().size()});
    }
}

}  // namespace tenon
