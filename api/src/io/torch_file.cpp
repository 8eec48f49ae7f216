// The two ways in which `torch.save` puts a pickle and its storages into a file.
#include "torch_pickle.hpp"
#include "weight_readers.hpp"
#include "zip_archive.hpp"

namespace tenon::internal {
namespace {

constexpr std::int64_t legacy_version = 1001;

/// All members lie in one folder, which has the name that the file had at first.
std::string folder_of_pickle(const ZipArchive& archive) {
    for (const auto& [name, place] : archive.members()) {
        const std::size_t length = name.find('/') + 1;
        if (name.substr(length) == "data.pkl") return name.substr(0, length);
    }
    const bool is_npz = !archive.members().empty() && archive.members().begin()->first.ends_with(".npy");
    fail("it is a zip archive that torch.save did not write", is_npz ? "; data::read_npz reads it" : "");
}

}  // namespace

TensorFile read_torch_zip(const FileBytes& file, Memory memory) {
    const ZipArchive archive(file);
    const std::string folder = folder_of_pickle(archive);
    const auto has = [&](const char* name) { return archive.members().contains(folder + name); };
    if (has("constants.pkl"))
        fail("it is a TorchScript archive. In Python, `torch.save(torch.jit.load(path).state_dict(), new_path)`");
    const FileBytes pickled = archive.read(folder + "data.pkl");
    return flatten_torch_pickle(
        Pickle(pickled.bytes, check_torch_global),
        {.read = [&](std::string_view key) { return archive.read(text_of(folder, "data/", key)); },
         .is_big_endian = has("byteorder") && archive.read(folder + "byteorder").bytes == "big",
         .memory = memory});
}

/// Five pickles: a magic number, a version, facts about the machine, the object, and the keys of the storages. Those
/// follow in that order, each as its element count in 8 bytes and then its elements, little-endian on any machine.
TensorFile read_legacy_torch(const FileBytes& file, Memory memory) {
    std::size_t at = 0;
    const auto next_pickle = [&] {
        auto pickle = std::make_unique<Pickle>(file.bytes.substr(at), check_torch_global);
        at += pickle->size();
        return pickle;
    };
    next_pickle();
    if (next_pickle()->root().integer != legacy_version) fail("it has another version than ", legacy_version);
    next_pickle();
    const auto object = next_pickle();
    const auto keys = next_pickle();

    std::map<std::string_view, TorchStorage> described;
    for (const PickleValue& value : object->values()) {
        if (value.kind != PickleValue::Kind::persistent) continue;
        const TorchStorage storage(value);
        described.emplace(storage.key, storage);
    }
    std::map<std::string_view, std::string_view> contents;
    for (const PickleValue* key : keys->root().items) {
        const auto found = described.find(key->text);
        if (found == described.end()) fail("it lists a storage that its pickle does not describe");
        const TorchStorage& storage = found->second;
        std::uint64_t count = 0;
        if (sizeof count + storage.bytes > file.bytes.size() - at)
            fail("it is truncated: a storage needs ", storage.bytes, " bytes, and the file ends before them");
        at += file.bytes.copy(reinterpret_cast<char*>(&count), sizeof count, at);
        if (count != storage.bytes / stored_type(storage.type).value().bytes)
            fail("the storage ", storage.key, " has ", count, " elements, and its pickle says otherwise");
        contents.emplace(storage.key, file.bytes.substr(at, storage.bytes));
        at += storage.bytes;
    }
    if (at < file.bytes.size()) fail("it has ", file.bytes.size() - at, " bytes after its last storage");

    const auto read = [&](std::string_view key) {
        if (!contents.contains(key)) fail("it lacks the storage ", key);
        return FileBytes{contents.at(key), file.file};
    };
    return flatten_torch_pickle(*object, {.read = read, .memory = memory});
}

}  // namespace tenon::internal
