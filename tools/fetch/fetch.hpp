#pragma once

#include <string>
#include <vector>

namespace tenon::tools {

/// A file that ends up in the folder.
struct WantedFile {
    std::string name;
    std::size_t bytes;
};

/// A gzipped file, or a `.tar.gz` archive of several.
struct Download {
    std::string name;
    /// The size and SHA-256 of an archive as it comes, or of a single file once unpacked: mirrors pack those anew.
    std::size_t bytes;
    std::string sha256;
    /// What is taken from an archive, whichever folder it has there.
    std::vector<WantedFile> members = {};
};

/// A published dataset.
struct Source {
    std::string name;
    std::string base_url;
    std::vector<Download> downloads;
};

/// Downloads into `folder` whatever it lacks. A file appears there only once it is whole and has been checked.
void fetch(const Source& source, const std::string& folder);

/// A model on a server with Hugging Face's interface.
struct HubModel {
    std::string hub_url;
    /// "OWNER/NAME".
    std::string name;
    /// Files that are wanted besides the configuration, the tokenizer and the safetensors.
    std::vector<std::string> included = {};
    std::string token = {};
};

/// The same for a model. A download that was cut off goes on where it stopped.
void fetch_model(const HubModel& model, const std::string& folder);

/// In hexadecimal, by an algorithm such as "SHA256", of `start` and then the file's content.
std::string file_digest(const char* algorithm, const std::string& path, const std::string& start = {});

void create_folder(const std::string& folder);

struct FetchArguments {
    /// Of a dataset or a model.
    std::string name;
    /// `datasets/NAME` or `models/OWNER/NAME` if empty.
    std::string folder;
    /// Replaces the source's base URL.
    std::string mirror;
    std::vector<std::string> included;
};

/// `tenon fetch`: prints the folder last. Returns the exit status.
int run_fetch(const FetchArguments& arguments);

}  // namespace tenon::tools
