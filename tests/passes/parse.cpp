#include "parse.hpp"

#include <tenon/core/error.hpp>

#include <bit>
#include <functional>
#include <regex>
#include <sstream>

namespace tenon::internal {
namespace {

std::vector<std::smatch> matches(const std::string& text, const char* pattern) {
    const std::regex expression(pattern);
    return {std::sregex_iterator(text.begin(), text.end(), expression), std::sregex_iterator()};
}

Shape integers_in(const std::string& text) {
    Shape values;
    for (const std::smatch& each : matches(text, R"(-?\d+)")) values.push_back(std::stoll(each.str()));
    return values;
}

std::optional<DType> dtype_named(const std::string& name) {
    for (int number = 0; number < TENON_DTYPE_COUNT; ++number) {
        if (name == name_of(static_cast<DType>(number))) return static_cast<DType>(number);
    }
    return std::nullopt;
}

Shape program_in(const std::string& text) {
    Shape words;
    DType dtype = DType::f32;
    for (const std::smatch& instruction : matches(text, "[^;]+")) {
        std::istringstream stream(instruction.str());
        std::string name;
        if (stream >> name; dtype_named(name)) dtype = *dtype_named(name), stream >> name;
        int opcode = 0;
        while (opcode_name(opcode) != name) {
            if (++opcode > TENON_OP_SELECT) fail("no instruction is called ", name);
        }
        std::int64_t operands[3] = {};
        if (double value = 0; opcode == TENON_OP_CONSTANT && is_floating(dtype) && stream >> value)
            operands[0] = std::bit_cast<std::int64_t>(value);
        for (std::int64_t value = 0, *next = operands; stream >> value;) *next++ = value;
        words.append(Shape(opcode, static_cast<int>(dtype), operands[0], operands[1], operands[2]));
    }
    return words;
}

Attributes attributes_in(const std::string& text) {
    std::vector<Attribute> all;
    for (const std::smatch& each : matches(text, R"re(([\w.]+)=(?:\[([^\]]*)\]|"([^"]*)"|(\S+)))re")) {
        if (each[2].matched) all.emplace_back(each[1], integers_in(each[2]));
        if (each[3].matched)
            all.push_back(each[1].str().ends_with("program") ? Attribute(each[1], program_in(each[3]))
                                                             : Attribute(each[1], each[3].str().c_str()));
        if (each[4].matched) all.emplace_back(each[1], std::stod(each[4]));
    }
    return Attributes(std::move(all));
}

constexpr const char* view_pattern = R"(%(\d+) (\w+)\[([^\]]*)\](?:/\[([^\]]*)\])?(?:\+(\d+))?)";

Array view_in(const std::smatch& view,
              const std::function<std::shared_ptr<Storage>(std::size_t, std::size_t)>& storage_for) {
    const DType dtype = dtype_named(view[2]).value();
    const LayoutPtr layout = view[4].matched ? Layout::strided(dtype, integers_in(view[3]), integers_in(view[4]))
                                             : Layout::contiguous(dtype, integers_in(view[3]));
    const std::size_t offset = view[5].matched ? std::stoul(view[5]) : 0;
    return {storage_for(std::stoul(view[1]), offset + layout->extent_bytes()), layout, offset};
}

std::vector<Array> operands_in(const std::string& text, const Graph& graph) {
    std::vector<Array> operands;
    const std::string pattern = text_of(view_pattern, R"(|(f64|i64) ([^,]+)|none)");
    for (const std::smatch& each : matches(text, pattern.c_str())) {
        Array& operand = operands.emplace_back();
        if (each[1].matched)
            operand = view_in(each, [&](std::size_t number, std::size_t) { return graph.buffers[number].stand_in; });
        if (each[6].matched)
            operand = each[6] == "f64" ? Array::immediate(std::stod(each[7]))
                                       : Array::immediate(std::int64_t{std::stoll(each[7])});
    }
    return operands;
}

void add_buffers(const std::string& text, Graph& graph) {
    std::vector<std::size_t> sizes;
    const auto reach = [&](std::size_t number, std::size_t bytes) {
        sizes.resize(std::max(sizes.size(), number + 1));
        sizes[number] = std::max(sizes[number], bytes);
        return Storage::placeholder(Device::cpu(), bytes);
    };
    for (const std::smatch& view : matches(text, view_pattern)) view_in(view, reach);
    for (const std::smatch& size : matches(text, R"(%(\d+):(\d+))")) reach(std::stoul(size[1]), std::stoul(size[2]));
    for (const std::size_t bytes : sizes) graph.add_buffer(Device::cpu(), bytes);
    for (const std::smatch& line : matches(text, R"((in|out)puts( %.*))")) {
        for (const std::int64_t number : integers_in(line[2]))
            graph.buffers.at(number).kind = line[1] == "in" ? GraphBuffer::Kind::input : GraphBuffer::Kind::output;
    }
}

}  // namespace

Graph parse_graph(const std::string& text) {
    Graph graph;
    add_buffers(text, graph);
    for (const std::smatch& line : matches(text, R"((.*) = ([\w.]+)\(([^)]*)\)(.*))")) {
        const Op* op = find_op(line[2].str());
        if (op == nullptr) fail("no op is called ", line[2].str());
        graph.nodes.push_back({op, attributes_in(line[4]), operands_in(line[3], graph), operands_in(line[1], graph)});
    }
    return graph;
}

}  // namespace tenon::internal
