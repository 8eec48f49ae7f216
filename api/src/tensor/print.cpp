#include <tenon/ops/shape.hpp>

#include <cmath>
#include <cstdio>
#include <ostream>

namespace tenon {
namespace {

std::string print_real(double value, const char* format, int precision) {
    if (std::isnan(value)) return "nan";
    char text[400];
    std::snprintf(text, sizeof text, format, precision, value);
    return text;
}

/// One notation for all the values, so that they line up.
std::vector<std::string> format_reals(const std::vector<double>& values, int precision) {
    double smallest = INFINITY;
    double largest = 0;
    bool are_whole = true;
    for (const double value : values) {
        if (!std::isfinite(value) || value == 0) continue;
        smallest = std::min(smallest, std::abs(value));
        largest = std::max(largest, std::abs(value));
        are_whole &= value == std::floor(value);
    }
    const bool is_scientific = largest >= 1e8 || smallest < 1e-4;
    std::vector<std::string> cells;
    for (const double value : values) {
        cells.push_back(is_scientific ? print_real(value, "%.*e", precision)
                                      : print_real(value, "%#.*f", are_whole ? 0 : precision));
    }
    return cells;
}

std::vector<std::string> format_cells(const Tensor& tensor, int precision) {
    if (is_floating(tensor.dtype())) return format_reals(tensor.to_vector<double>(), std::clamp(precision, 0, 30));
    std::vector<std::string> cells;
    for (const std::int64_t value : tensor.to_vector<std::int64_t>()) {
        const std::string number =
            is_unsigned(tensor.dtype()) ? text_of(static_cast<std::uint64_t>(value)) : text_of(value);
        cells.push_back(tensor.dtype() != DType::boolean ? number : value != 0 ? "true" : "false");
    }
    return cells;
}

class Printer {
public:
    Printer(const Tensor& tensor, const PrintOptions& options) : options_(options), shape_(tensor.shape()) {
        // Only the edges leave the device.
        Tensor shown = tensor.detach();
        const std::int64_t edge = std::max<std::int64_t>(options.edge_items, 1);
        for (std::int64_t axis = 0; axis < tensor.dim() && tensor.numel() > options.threshold; ++axis) {
            if (shape_[axis] > 2 * edge) shown = cat({shown.slice(axis, 0, edge), shown.slice(axis, -edge)}, axis);
        }
        shown_ = shown.shape();
        cells_ = format_cells(shown, options.precision);
        for (const std::string& cell : cells_) width_ = std::max(width_, cell.size());
    }

    std::string print() {
        print_axis(0);
        return text_;
    }

private:
    void print_axis(std::size_t axis) {
        if (axis == shape_.size()) {
            const std::string& cell = cells_[next_++];
            text_.append(width_ - cell.size(), ' ').append(cell);
            return;
        }
        text_ += '[';
        for (std::int64_t at = 0; at < shown_[axis]; ++at) {
            if (shown_[axis] < shape_[axis] && at == shown_[axis] / 2) {
                separate(axis);
                text_ += "...";
            }
            if (at > 0) separate(axis);
            print_axis(axis + 1);
        }
        text_ += ']';
    }

    void separate(std::size_t axis) {
        text_ += ',';
        const std::size_t column = text_.size() - (text_.rfind('\n') + 1);
        const std::size_t inner_axes = shape_.size() - axis - 1;
        if (inner_axes == 0 && static_cast<int>(column + width_ + 2) <= options_.line_width) {
            text_ += ' ';
        } else {
            text_.append(std::max<std::size_t>(inner_axes, 1), '\n').append(axis + 1, ' ');
        }
    }

    PrintOptions options_;
    Shape shape_;
    Shape shown_;
    std::vector<std::string> cells_;
    std::size_t width_ = 0;
    std::size_t next_ = 0;
    std::string text_;
};

}  // namespace

std::string to_string(const Tensor& tensor, const PrintOptions& options) {
    if (!tensor.defined()) return "undefined";
    if (tensor.numel() == 0) return text_of("[] of shape ", tensor.shape());
    return Printer(tensor, options).print();
}

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) {
    return stream << to_string(tensor);
}

std::ostream& operator<<(std::ostream& stream, const Shape& shape) {
    return stream << to_string(shape);
}

std::ostream& operator<<(std::ostream& stream, const Device& device) {
    return stream << to_string(device);
}

std::ostream& operator<<(std::ostream& stream, DType dtype) {
    return stream << name_of(dtype);
}

}  // namespace tenon
