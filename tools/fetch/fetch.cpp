#include "fetch.hpp"

#include <tenon/core/error.hpp>

#include <openssl/evp.h>
#include <zlib.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <span>
#include <sstream>

#include "http.hpp"
#include "io/atomic_file.hpp"

namespace tenon::tools {
namespace {

namespace fs = std::filesystem;

/// More than gzip adds to a file, or an archive to its wanted members.
constexpr std::size_t packaging_bytes = 1 << 20;

/// Of `start`, and then of what `rest` holds.
std::string digest_of(const char* algorithm, std::string_view start, std::istream&& rest = std::istringstream()) {
    const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
    const auto check = [&](int status) {
        if (status != 1) fail("OpenSSL cannot compute ", algorithm);
    };
    check(EVP_DigestInit(context.get(), EVP_get_digestbyname(algorithm)));
    check(EVP_DigestUpdate(context.get(), start.data(), start.size()));
    for (std::string piece(1 << 16, '\0'); rest.read(piece.data(), std::ssize(piece)).gcount() > 0;)
        check(EVP_DigestUpdate(context.get(), piece.data(), rest.gcount()));
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    check(EVP_DigestFinal(context.get(), digest, &size));
    std::string text;
    for (const unsigned char byte : std::span(digest, size))
        text += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
    return text;
}

void verify(std::string_view bytes, const Download& download) {
    if (const std::string found = digest_of("SHA256", bytes); found != download.sha256)
        fail("its SHA-256 is ", found, ", not ", download.sha256);
}

std::string gunzip(std::string& packed, std::size_t limit) {
    std::string bytes(limit, '\0');
    z_stream stream{.next_in = reinterpret_cast<Bytef*>(packed.data()),
                    .avail_in = static_cast<uInt>(packed.size()),
                    .next_out = reinterpret_cast<Bytef*>(bytes.data()),
                    .avail_out = static_cast<uInt>(bytes.size())};
    constexpr int gzip_format = 16 + MAX_WBITS;
    const bool is_whole = inflateInit2(&stream, gzip_format) == Z_OK && inflate(&stream, Z_FINISH) == Z_STREAM_END;
    bytes.resize(stream.total_out);
    inflateEnd(&stream);
    if (!is_whole) fail("it is not a whole gzip file of the expected size");
    return bytes;
}

/// A tar file is blocks of 512 bytes: for each member a header, with its name and its size in octal, then its content.
std::string_view find_member(std::string_view tar, const WantedFile& wanted) {
    constexpr std::size_t block = 512;
    while (tar.size() >= block && tar[0] != '\0') {
        const std::string_view name = tar.substr(0, std::min<std::size_t>(tar.find('\0'), 100));
        std::size_t size = 0;
        std::from_chars(&tar[124], &tar[136], size, 8);
        tar.remove_prefix(block);
        if (fs::path(name).filename() == wanted.name && size == wanted.bytes && size <= tar.size())
            return tar.substr(0, size);
        tar.remove_prefix(std::min((size + block - 1) / block * block, tar.size()));
    }
    fail("it holds no ", wanted.name, " of ", wanted.bytes, " bytes");
}

fs::path unpacked_path(const Download& download, const fs::path& folder) {
    return folder / fs::path(download.name).stem();
}

bool has_size(const fs::path& path, std::size_t bytes) {
    std::error_code absent;
    return fs::file_size(path, absent) == bytes;
}

bool is_present(const Download& download, const fs::path& folder) {
    if (!download.members.empty()) {
        return std::all_of(download.members.begin(), download.members.end(),
                           [&](const WantedFile& member) { return has_size(folder / member.name, member.bytes); });
    }
    const fs::path path = unpacked_path(download, folder);
    return has_size(path, download.bytes) && file_digest("SHA256", path) == download.sha256;
}

void fetch_one(const std::string& url, const Download& download, const fs::path& folder) {
    const std::string bytes = named(url, [&] {
        std::string packed = http_get({.url = url, .limit = download.bytes + packaging_bytes, .label = download.name});
        if (!download.members.empty()) verify(packed, download);
        std::size_t limit = packaging_bytes + (download.members.empty() ? download.bytes : 0);
        for (const WantedFile& member : download.members) limit += member.bytes;
        std::string unpacked = gunzip(packed, limit);
        if (download.members.empty()) verify(unpacked, download);
        return unpacked;
    });
    if (download.members.empty()) internal::write_atomically(unpacked_path(download, folder), bytes);
    for (const WantedFile& member : download.members)
        internal::write_atomically(folder / member.name, named(url, [&] { return find_member(bytes, member); }));
}

const std::vector<Source>& known_sources() {
    constexpr std::size_t cifar_batch = 30'730'000;
    static const std::vector<Source> sources = {
        {"mnist",
         "https://ossci-datasets.s3.amazonaws.com/mnist",
         {{"train-images-idx3-ubyte.gz", 47040016, "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db"},
          {"train-labels-idx1-ubyte.gz", 60008, "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5"},
          {"t10k-images-idx3-ubyte.gz", 7840016, "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7"},
          {"t10k-labels-idx1-ubyte.gz", 10008, "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2"}}},
        {"fashion-mnist",
         "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
         {{"train-images-idx3-ubyte.gz", 47040016, "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888"},
          {"train-labels-idx1-ubyte.gz", 60008, "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9"},
          {"t10k-images-idx3-ubyte.gz", 7840016, "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b"},
          {"t10k-labels-idx1-ubyte.gz", 10008, "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34"}}},
        {"cifar10",
         "https://www.cs.toronto.edu/~kriz",
         {{"cifar-10-binary.tar.gz",
           170052171,
           "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
           {{"data_batch_1.bin", cifar_batch},
            {"data_batch_2.bin", cifar_batch},
            {"data_batch_3.bin", cifar_batch},
            {"data_batch_4.bin", cifar_batch},
            {"data_batch_5.bin", cifar_batch},
            {"test_batch.bin", cifar_batch}}}}}};
    return sources;
}

}  // namespace

std::string file_digest(const char* algorithm, const std::string& path, const std::string& start) {
    return digest_of(algorithm, start, std::ifstream(path, std::ios::binary));
}

void create_folder(const std::string& folder) {
    std::error_code failure;
    fs::create_directories(folder, failure);
    if (failure) fail("cannot create the folder ", folder, ": ", failure.message());
}

void fetch(const Source& source, const std::string& folder) {
    create_folder(folder);
    const std::string base = source.base_url + (source.base_url.ends_with('/') ? "" : "/");
    for (const Download& download : source.downloads) {
        if (!is_present(download, folder)) fetch_one(base + download.name, download, folder);
    }
}

int run_fetch(const FetchArguments& arguments) {
    if (arguments.name.find('/') != std::string::npos) {
        const std::string folder = arguments.folder.empty() ? "models/" + arguments.name : arguments.folder;
        HubModel model{arguments.mirror, arguments.name, arguments.included};
        if (model.hub_url.empty()) {  // A mirror is never shown the token.
            model.hub_url = "https://huggingface.co";
            if (const char* token = std::getenv("HF_TOKEN")) model.token = token;
        }
        fetch_model(model, folder);
        std::puts(folder.c_str());
        return 0;
    }
    if (!arguments.included.empty()) fail("--include is for a model, whose name is OWNER/NAME");
    std::string names;
    for (const Source& known : known_sources()) {
        names += (names.empty() ? "" : ", ") + known.name;
        if (known.name != arguments.name) continue;
        const std::string folder = arguments.folder.empty() ? "datasets/" + known.name : arguments.folder;
        fetch({known.name, arguments.mirror.empty() ? known.base_url : arguments.mirror, known.downloads}, folder);
        std::puts(folder.c_str());
        return 0;
    }
    fail("there is no dataset called ", arguments.name, ". Available: ", names, ", or a model's OWNER/NAME");
}

}  // namespace tenon::tools
