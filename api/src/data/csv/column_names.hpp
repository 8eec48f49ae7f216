// Finding the columns of a table by their names.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

namespace tenon::internal::csv {

/// An index of `names`, which must outlive it.
class ColumnNames {
public:
    explicit ColumnNames(const std::vector<std::string>& names);

    /// The place of a name, whose case matters only if it has to. Throws unless there is exactly one.
    std::size_t find(std::string_view name) const;

private:
    struct Matches {
        std::size_t count = 0;
        std::size_t place = 0;
    };

    const std::vector<std::string>& names_;
    std::unordered_map<std::string_view, Matches> exact_;
    std::unordered_map<std::string, Matches> folded_;
};

}  // namespace tenon::internal::csv
