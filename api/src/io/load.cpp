// Loading weights from a file of any format, or from the shards that it lists.
#include <tenon/io/mapped_weights.hpp>
#include <tenon/io/safetensors.hpp>

#include <set>

#include "compile/tracer.hpp"
#include "weight_format.hpp"
#include "weight_readers.hpp"

namespace tenon {
namespace {

using internal::FileBytes;
using internal::Memory;
using internal::WeightFormat;

constexpr std::size_t most_shards = 10'000;

using MappedFiles = std::vector<std::shared_ptr<internal::MappedFile>>;

FileBytes map_file(const std::string& path, MappedFiles* mapped) {
    FileBytes file = internal::map_file(path);
    if (mapped != nullptr) mapped->push_back(file.file);
    return file;
}

TensorFile read_one(const FileBytes& file, Memory memory) {
    switch (internal::weight_format_of(file.bytes)) {
        case WeightFormat::zip: return internal::read_torch_zip(file, memory);
        case WeightFormat::legacy_torch: return internal::read_legacy_torch(file, memory);
        case WeightFormat::json: fail("it is JSON, which a shard cannot be");
        default: return internal::read_safetensors(file, memory);
    }
}

TensorFile read_shards(const std::string& path, const internal::ShardIndex& index, Memory memory, MappedFiles* mapped) {
    std::set<std::string> shards;
    for (const auto& [name, shard] : index.shard_of) shards.insert(shard);
    if (shards.size() > most_shards)
        fail(path, ": it lists ", shards.size(), " shards, and the limit is ", most_shards);

    const std::string folder = path.substr(0, path.rfind('/') + 1);
    TensorFile whole{{}, index.metadata};
    for (const std::string& shard : shards) {
        named(text_of(path, ": ", shard), [&] {
            TensorFile part = read_one(map_file(folder + shard, mapped), memory);
            whole.metadata.merge(part.metadata);
            for (const auto& [name, tensor] : part.tensors) {
                const auto listed = index.shard_of.find(name);
                if (listed != index.shard_of.end() && listed->second != shard) continue;
                if (!whole.tensors.emplace(name, tensor).second)
                    fail("another shard has ", name, " too, and the index does not say which counts");
            }
        });
    }
    for (const auto& [name, shard] : index.shard_of) {
        if (!whole.tensors.contains(name)) fail(path, ": it puts ", name, " in ", shard, ", which does not have it");
    }
    return whole;
}

TensorFile read_any(const std::string& path, Memory memory, MappedFiles* mapped = nullptr) {
    internal::forbid_while_tracing("loading");
    const FileBytes file = named(path, [&] { return map_file(path, mapped); });
    if (internal::weight_format_of(file.bytes) != WeightFormat::json)
        return named(path, [&] { return read_one(file, memory); });
    return read_shards(path, named(path, [&] { return internal::parse_shard_index(file.bytes); }), memory, mapped);
}

/// What the file has in front of all of the model's names, as a training checkpoint or a wrapped model does; or
/// nothing.
std::string common_prefix(const StateDict& stored, const StateDict& wanted) {
    if (wanted.empty()) return {};
    const std::string& first = wanted.begin()->first;
    if (stored.contains(first)) return {};
    for (const auto& [name, tensor] : stored) {
        if (!name.ends_with(first)) continue;
        std::string prefix = name.substr(0, name.size() - first.size());
        if (std::ranges::all_of(wanted, [&](const auto& entry) { return stored.contains(prefix + entry.first); }))
            return prefix;
    }
    return {};
}

}  // namespace

LoadReport load(nn::Module& module, const std::string& path, const LoadOptions& options) {
    const TensorFile file = read_any(path, Memory::borrowed);
    if (options.strict && !options.rename) {
        if (const std::string prefix = common_prefix(file.tensors, module.state_dict()); !prefix.empty())
            fail(path, ": it has the model's names behind '", prefix, "'; take that off with the option `rename`");
    }
    return named(path, [&] { return module.load_state_dict(file.tensors, options); });
}

TensorFile load_tensors(const std::string& path) {
    return read_any(path, Memory::own);
}

MappedWeights::MappedWeights(const std::string& path) {
    tensors_ = read_any(path, Memory::borrowed, &files_).tensors;
}

void MappedWeights::release(const Tensor& part) const {
    const std::string_view bytes(static_cast<const char*>(part.array().own_address()),
                                 part.array().layout().extent_bytes());
    for (const auto& file : files_) {
        const std::span<const char> whole = file->bytes();
        if (!std::less()(bytes.data(), whole.data()) && std::less()(bytes.data(), whole.data() + whole.size()))
            file->release(bytes);
    }
}

}  // namespace tenon
