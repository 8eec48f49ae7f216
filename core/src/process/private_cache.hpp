#pragma once

namespace tenon::internal {

/// The cache folder, made if need be, or "" with a warning if anyone else could change what is in it: it holds code
/// that is run. The text lives for ever.
const char* private_cache_folder();

}  // namespace tenon::internal
