// From source text to code that the driver can load. Nothing here needs a driver or a GPU.
#pragma once

#include <tenon/plugin/disk_cache.hpp>

namespace tenon::cuda_custom {

using plugin::digest;
using plugin::DiskCache;

/// The CUDA release of the NVRTC that is loaded, as a number such as 12010. It may be older than the one built against.
int compiler_version();

/// Compiles CUDA C++ that may include the files of the kernels folder, which are embedded in the plugin.
class Compiler {
public:
    /// `architecture` is the compute capability as a number, such as 90.
    Compiler(int architecture, DiskCache cache);

    /// A cubin, or PTX for a GPU that is newer than NVRTC. Throws with the compiler's messages if it fails.
    std::string image(const std::string& source) const;

private:
    std::string compile(const std::string& source) const;

    DiskCache cache_;
    bool knows_architecture_ = false;
    std::string target_option_;
    /// All that the image depends on besides the source.
    std::string key_prefix_;
};

}  // namespace tenon::cuda_custom
