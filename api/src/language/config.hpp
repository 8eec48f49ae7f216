#pragma once

#include <tenon/language/model.hpp>

namespace tenon::language {

/// Throws unless a model can be made of it.
LanguageModelConfig checked(LanguageModelConfig config);

}  // namespace tenon::language
