#pragma once

#include <tenon/ops/random.hpp>

namespace tenon::internal {

/// Makes `generator` this thread's default generator while it lives.
class GeneratorScope {
public:
    explicit GeneratorScope(Generator& generator);
    ~GeneratorScope();
    GeneratorScope(const GeneratorScope&) = delete;
    GeneratorScope& operator=(const GeneratorScope&) = delete;

private:
    Generator* outer_;
};

}  // namespace tenon::internal
