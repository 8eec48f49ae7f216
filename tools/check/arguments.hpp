// A case's arguments, as a row of the table reads them.
#pragma once

#include <map>
#include <set>
#include <stdexcept>
#include <tenon/tensor.hpp>
#include "testing/case.hpp"

namespace tenon::check {

using differential::Argument;
using differential::Case;

/// The case itself is at fault, so this never counts as the error that a case expects of its op.
class BadCase : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// Typed access by name, with the tensors on the current device. A getter throws BadCase if the argument has another
/// type, or is left out and has no default.
class Arguments {
public:
    using Name = std::string_view;

    /// Uploads the tensors, and makes leaves of those that `call` differentiates.
    explicit Arguments(const Case& call);

    const Case& call() const { return call_; }

    /// The argument as it is written; none if it is left out.
    const Argument& raw(Name name);
    bool has(Name name) { return raw(name).kind != Argument::Kind::none; }

    Tensor tensor(Name name);
    Tensor input() { return tensor("input"); }
    Tensor optional_tensor(Name name);
    Tensors tensors(Name name);

    /// The tensor that an in-place op writes. A leaf cannot be, so it is cloned.
    Tensor target();

    Operand operand(Name name);
    Operand optional_operand(Name name);
    Scalar scalar(Name name, std::optional<Scalar> otherwise = {});
    std::int64_t integer(Name name, std::optional<std::int64_t> otherwise = {});
    std::optional<std::int64_t> optional_integer(Name name);
    double real(Name name, std::optional<double> otherwise = {});
    bool flag(Name name, bool otherwise = false);

    /// A list of integers, or a single one.
    Shape integers(Name name);
    Shape integers(Name name, const Shape& otherwise);

    /// The position in `choices` of a string argument, which by default is the choice at `otherwise`.
    int choice(Name name, std::initializer_list<Name> choices, int otherwise = 0);

    /// The argument "dtype", spelt as Tenon or as PyTorch does.
    std::optional<DType> dtype();

    /// A tensor by its place: "input", "tensors/1".
    Tensor at(const std::string& path) const;

    /// The tensor arguments that have been written to, by place.
    std::map<std::string, Tensor> updated() const;

    /// Throws if an argument has not been read, unless it is an option of PyTorch's at the value that does nothing.
    void reject_unread() const;

    [[noreturn]] static void reject(Name name, Name wanted);

private:
    void upload(const std::string& path, const Argument& value);

    const Case& call_;
    std::set<std::string, std::less<>> read_;
    std::map<const Storage*, Array> storages_;
    std::map<std::string, std::pair<Tensor, std::uint64_t>> tensors_;  // with their versions when uploaded
};

/// A raw copy of the whole storage of `array`, which is on the CPU, on the current device.
Array upload(const Array& array);

}  // namespace tenon::check
