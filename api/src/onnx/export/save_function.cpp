// `save_onnx` of a function: a graph is learned from traces, and then guarded against sizes at which it would be wrong.
#include <tenon/autograd.hpp>
#include <tenon/compile.hpp>
#include <tenon/ops.hpp>

#include <set>

#include "../program.hpp"
#include "prober.hpp"
#include "size_range.hpp"
#include "translation.hpp"

namespace tenon {
namespace {

using namespace onnx;

std::vector<Name> names_for(const char* kind, std::vector<Name> given, std::size_t count) {
    if (!given.empty() && given.size() != count) fail("there are ", given.size(), " names for ", count, " ", kind, "s");
    while (given.size() < count) given.push_back(text_of(kind, "_", given.size()));
    return given;
}

std::vector<NamedAxis> axes_of_inputs(const OnnxExportOptions& options, const std::vector<Name>& inputs,
                                      const Tensors& examples) {
    std::vector<NamedAxis> axes;
    for (const DynamicAxis& axis : options.dynamic_axes) {
        const std::size_t input = std::ranges::find(inputs, axis.tensor) - inputs.begin();
        if (input == inputs.size()) continue;
        if (axis.axis < -examples[input].dim() || axis.axis >= examples[input].dim())
            fail("dynamic_axes names axis ", axis.axis, " of ", axis.tensor, ", whose shape is ",
                 examples[input].shape());
        axes.push_back({input, axis.axis < 0 ? axis.axis + examples[input].dim() : axis.axis, axis.name});
    }
    return axes;
}

/// An axis that varies has the name that it was given, or else that of an input's axis of its size.
OnnxPort port_of(const Name& name, const View& view, const OnnxExportOptions& options,
                 const std::vector<NamedAxis>& axes, const Traces& traces) {
    OnnxPort port{name, view.dtype};
    Shape& shape = port.shape.emplace();
    for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
        shape.push_back(view.shape[axis].is_fixed() ? view.shape[axis][0] : -1);
        std::string& label = port.axis_names.emplace_back();
        for (const NamedAxis& each : axes) {
            if (traces.arguments[each.input].shape[each.axis] == view.shape[axis]) label = each.name;
        }
        for (const DynamicAxis& each : options.dynamic_axes) {
            if (each.tensor == name && (each.axis == axis || each.axis == axis - view.rank())) label = each.name;
        }
    }
    return port;
}

bool is_close(const Tensor& actual, const Tensor& expected) {
    if (actual.shape() != expected.shape()) return false;
    if (!is_floating(expected.dtype()) || expected.numel() == 0) return equal(actual, expected);
    const double scale = max(where(isfinite(expected), abs(expected), 0)).item();
    return allclose(actual, expected, {0, std::max(1e-3, 8 * epsilon_of(expected.dtype())) * scale, true});
}

/// The graph for one set of traces.
struct Draft {
    Writer writer;
    std::vector<OnnxPort> inputs = {};
    std::vector<OnnxPort> outputs = {};
    std::vector<Name> results = {};

    ModelFile file() const { return writer.file(inputs, outputs, results); }

    bool is_same(const Draft& other) const {
        return writer.has_same_nodes(other.writer) && results == other.results &&
               std::ranges::equal(outputs, other.outputs, {}, &OnnxPort::shape, &OnnxPort::shape);
    }
};

class Exporter {
public:
    Exporter(const std::function<Tensors(const Tensors&)>& function, const Tensors& examples,
             const OnnxExportOptions& options)
        : function_(function),
          options_(options),
          names_(names_for("input", options.input_names, examples.size())),
          axes_(axes_of_inputs(options, names_, examples)),
          prober_(function, examples, axes_) {
        recordings_.fill(prober_.record(prober_.given()));
        name_outputs();
        samples_ = prober_.samples();
        for (std::size_t at = 0; at < trace_count && !axes_.empty(); ++at)
            recordings_[at] = prober_.record(samples_[at % sample_count]);
    }

    ModelFile run() {
        const Draft unguarded = first_draft();
        std::map<std::string, SizeRange> ranges;
        for (const auto& [name, given] : prober_.given()) {
            const auto check = [&](std::int64_t size) { return verdict_at(name, size, unguarded); };
            const SizeRange range = find_range(sampled(name), check);
            if (given < range.least)
                fail("the function does something else where ", name, " is ", given, " than where it is larger");
            if (range.least > 1 || range.most) ranges[name] = range;
        }
        return ranges.empty() ? unguarded.file() : draft(recordings_, ranges).file();
    }

private:
    Size sampled(const std::string& name) const {
        return Size::of([&](std::size_t at) { return samples_[at % sample_count].at(name); });
    }

    void name_outputs() {
        std::ranges::copy(names_for("output", options_.output_names, recordings_[0].results.size()),
                          std::back_inserter(names_));
        const std::set<Name> distinct(names_.begin(), names_.end());
        if (distinct.size() != names_.size() || distinct.contains(""))
            fail("each input and output needs a name of its own");
        for (const DynamicAxis& axis : options_.dynamic_axes) {
            if (!distinct.contains(axis.tensor))
                fail("dynamic_axes names '", axis.tensor, "', which is no input or output, as '", names_.at(0), "' is");
        }
    }

    /// An error says at which sizes the function was traced.
    Draft first_draft() const {
        try {
            return draft(recordings_, {});
        } catch (const OnnxUnsupported&) {
            throw;
        } catch (const Error& error) {
            std::string sizes;
            for (const auto& [name, given] : prober_.given())
                sizes += text_of("; ", name, " was ", sampled(name).samples());
            fail(error.what(), sizes);
        }
    }

    Name guarded(Writer& writer, const Name& input, const NamedAxis& axis, const SizeRange& range) const {
        const Name size = writer.node("Shape", {input}, {{"start", axis.axis}, {"end", axis.axis + 1}});
        const Name is_outside =
            writer.node("Or", {writer.node("Less", {size, writer.integers(range.least)}),
                               writer.node("Less", {writer.integers(range.most.value_or(INT64_MAX)), size})});
        return writer.guard(
            input, writer.cast(is_outside, DType::i64),
            text_of("the axis ", axis.name, " of ", names_[axis.input], " must be ",
                    range.most ? text_of("from ", range.least, " to ", *range.most) : text_of("at least ", range.least),
                    ", or the exported function would do something else"));
    }

    Draft draft(const Recordings& recordings, const std::map<std::string, SizeRange>& ranges) const {
        const Traces traces = join_traces(recordings);
        Draft result{Writer(names_)};
        Formulas formulas(result.writer);
        Buffers buffers(result.writer, formulas, traces.captured);
        const Translation to{result.writer, formulas, buffers};
        for (std::size_t at = 0; at < traces.arguments.size(); ++at) {
            Name name = names_[at];
            for (const NamedAxis& axis : axes_) {
                if (axis.input == at && ranges.contains(axis.name))
                    name = guarded(result.writer, name, axis, ranges.at(axis.name));
            }
            to.write(traces.arguments[at], name);
            result.inputs.push_back(port_of(names_[at], traces.arguments[at], options_, axes_, traces));
        }
        for (const TracedOp& op : traces.ops) translate(to, op);
        for (const View& view : traces.results) {
            result.results.push_back(to.read(view));
            result.outputs.push_back(
                port_of(names_[result.inputs.size() + result.outputs.size()], view, options_, axes_, traces));
        }
        return result;
    }

    /// The graph holds where one more trace leaves it as it is. At a small size the ops often differ without meaning
    /// anything else, since an axis of size 1 saves copies, so there the results decide.
    Verdict verdict_at(const std::string& name, std::int64_t size, const Draft& base) {
        AxisSizes sizes = samples_[0];
        sizes[name] = size;
        Recordings recordings = recordings_;
        if (!succeeds([&] { return recordings.back() = prober_.record(sizes), true; })) return Verdict::refused;
        if (succeeds([&] { return draft(recordings, {}).is_same(base); })) return Verdict::holds;
        sizes = prober_.given();
        sizes[name] = size;
        const bool is_small = size < std::ranges::min(sampled(name).each);
        return is_small && succeeds([&] { return gives_same_results(prober_.inputs(sizes), base); }) ? Verdict::holds
                                                                                                     : Verdict::differs;
    }

    static bool succeeds(const std::function<bool()>& attempt) {
        try {
            return attempt();
        } catch (const OutOfMemory&) {
            throw;
        } catch (const Error&) {
            return false;
        }
    }

    bool gives_same_results(const Tensors& inputs, const Draft& base) {
        if (!program_) {
            program_.emplace(base.file(), OnnxOptions());
            for (const Program::Member& member : program_->members())
                weights_.push_back(program_->take(member).to(inputs[0].device()));
        }
        return std::ranges::equal(program_->run(inputs, weights_, false), function_(inputs), is_close);
    }

    const std::function<Tensors(const Tensors&)>& function_;
    const OnnxExportOptions& options_;
    /// The inputs' and then the outputs'.
    std::vector<Name> names_;
    std::vector<NamedAxis> axes_;
    Prober prober_;
    std::array<AxisSizes, sample_count> samples_;
    Recordings recordings_;
    std::optional<Program> program_;
    Tensors weights_;
};

}  // namespace

void save_onnx(const std::function<Tensors(const Tensors&)>& function, const Tensors& examples, const std::string& path,
               const OnnxExportOptions& options) {
    const NoGrad no_grad;
    internal::run_unrecorded([&] {
        write_model_file(named("save_onnx", [&] { return Exporter(function, examples, options).run(); }), path);
    });
}

}  // namespace tenon
