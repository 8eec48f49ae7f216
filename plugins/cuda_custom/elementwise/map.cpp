#include "map.hpp"

#include "expression.hpp"
#include "planning/planners.hpp"

namespace tenon::cuda_custom {
namespace {

/// A part of a map, as a loop over its operands and the row-major position that starts at the offsets `origin`.
struct Piece {
    Loop loop;
    Dims origin;
};

/// A power of two up to `wanted`, preferably one that divides `size`; or all of a short axis.
i64 tile_side(i64 size, i64 wanted) {
    const i64 divisor = std::gcd(size, wanted);
    if (divisor >= 8) return divisor;
    return size <= 4 * wanted ? size : wanted;
}

/// Shortens `axis` of the first piece to a multiple of `side`, and makes another piece of the rest.
void trim(std::vector<Piece>& pieces, int axis, i64 side) {
    Piece rest = pieces[0];
    rest.loop.shape[axis] %= side;
    if (rest.loop.shape[axis] == 0) return;
    const i64 kept = pieces[0].loop.shape[axis] -= rest.loop.shape[axis];
    for (std::size_t at = 0; at < rest.origin.size(); ++at) rest.origin[at] = kept * rest.loop.strides[at][axis];
    pieces.push_back({rest.loop.coalesced(), rest.origin});
}

/// Cuts `axis` in two, and makes the inner part, of `side`, the innermost axis of the loop.
void move_inward(Loop& loop, int axis, i64 side) {
    loop.shape[axis] /= side;
    loop.shape.push_back(side);
    for (Dims& strides : loop.strides) {
        strides.push_back(strides[axis]);
        strides[axis] *= side;
    }
}

/// If an input lies transposed to the output, walks both axes in tiles. A warp then reads and writes whole sectors.
/// The other pieces are the edges that fill no tile, and they start as well aligned as the whole.
std::vector<Piece> tiled(const Loop& loop, std::span<const TensorInfo> inputs, DType output) {
    std::vector<Piece> pieces{{loop, Dims(loop.strides.size(), 0)}};
    if (loop.count() < small_count) return pieces;
    const int last = loop.rank() - 1;
    for (std::size_t input = 0; input < inputs.size(); ++input) {
        const Dims& strides = loop.strides[input];
        const auto axis = static_cast<int>(std::find(strides.begin(), strides.end(), 1) - strides.begin());
        if (axis >= last || loop.shape[axis] < 8 || strides[last] * size_of(inputs[input].dtype) < 32) continue;
        const i64 height = tile_side(loop.shape[axis], 32);
        const i64 width = tile_side(loop.shape[last], i64{4} * full_width(output));
        trim(pieces, axis, height);
        trim(pieces, last, width);
        Loop& tiles = pieces[0].loop;
        move_inward(tiles, axis, height);
        move_inward(tiles, last, width);
        tiles = tiles.coalesced();
        break;
    }
    return pieces;
}

/// The input whose very bits a result has when it is stored as `dtype`, if any.
std::optional<i64> copied_input(const Program& program, i64 result, DType dtype,
                                std::span<const ItemOperand> operands) {
    const Instruction* step = &program.instructions[result];
    while (step->opcode == TENON_OP_CAST && step->dtype == dtype) step = &program.instructions[step->a];
    const bool is_copy =
        step->opcode == TENON_OP_INPUT && step->dtype == compute_type(dtype) && operands[step->a].dtype == dtype;
    return is_copy ? std::optional(step->a) : std::nullopt;
}

class MapPlanner {
public:
    MapPlanner(const Program& program, std::vector<TensorInfo> tensors, std::vector<Binding> bindings)
        : program_(program),
          tensors_(std::move(tensors)),
          bindings_(std::move(bindings)),
          first_output_(static_cast<int>(tensors_.size() - program.results.size())) {
        bindings_.insert(bindings_.begin(), error_record);
    }

    void add_to(Recipe& recipe) const {
        const TensorInfo& output = tensors_[first_output_];
        Loop loop = broadcast_loop(output.shape, tensors_);
        loop.strides.push_back(program_.uses_position() ? row_major_strides(output.shape) : Dims(output.rank(), 0));
        loop = loop.ordered_by(first_output_).coalesced();
        for (const Piece& piece : tiled(loop, std::span(tensors_).first(first_output_), output.dtype))
            add(recipe, piece);
    }

private:
    void add(Recipe& recipe, const Piece& piece) const {
        const Loop& loop = piece.loop;
        const auto count = static_cast<u64>(loop.count());
        if (count < small_count) return launch(recipe, piece, {0, count}, 1, 1);
        const int width = widest_pack(loop);
        const bool fits = loop.rank() == 1 || loop.shape.back() % width == 0;
        if (!fits || !is_packed(loop, first_output_, tensors_[first_output_], width)) {
            return launch(recipe, piece, {0, count}, 1, std::clamp(width, 4, 8));
        }
        const u64 whole = count / width * width;
        launch(recipe, piece, {0, whole}, width, 2);
        if (whole < count) launch(recipe, piece, {whole, count}, 1, 1);
    }

    /// The lanes that give the widest moving operand 16-byte accesses.
    int widest_pack(const Loop& loop) const {
        int width = full_width(tensors_[first_output_].dtype);
        for (std::size_t at = 0; at < tensors_.size(); ++at) {
            if (loop.strides[at].back() != 0) width = std::min(width, full_width(tensors_[at].dtype));
        }
        return width;
    }

    std::string_view access(const Loop& loop, int number, int width) const {
        if (tensors_[number].is_immediate) return "immediate";
        if (width == 1 || is_packed(loop, number, tensors_[number], width)) return "packed";
        return loop.strides[number].back() == 0 ? "repeated" : "strided";
    }

    void launch(Recipe& recipe, const Piece& piece, Range range, int width, int unroll) const {
        const auto count = static_cast<int>(tensors_.size());
        std::vector<ItemOperand> operands;
        for (int at = 0; at < count; ++at) operands.push_back({tensors_[at].dtype, access(piece.loop, at, width)});
        const TensorInfo positions{.dtype = DType::u8, .alignment = 16};

        const Addressing addressing(needs_wide_index(tensors_), piece.loop.rank());
        Source source = addressing.source("map.cu").constant("unroll", unroll);
        source.flag("positions_are_packed", width > 1 && is_packed(piece.loop, count, positions, width));
        define_item(source, program_, operands, width);
        const i64 threads = ceil_divide(static_cast<i64>(range.end - range.begin), i64{width} * unroll);
        recipe.launch(source, "map", blocks_for(threads), bindings_, range, addressing.nest(piece.loop, piece.origin));
    }

    const Program& program_;
    std::vector<TensorInfo> tensors_;
    std::vector<Binding> bindings_;
    int first_output_;
};

}  // namespace

void define_item(Source& source, const Program& program, std::span<const ItemOperand> operands, int width) {
    const std::size_t input_count = operands.size() - program.results.size();
    const auto lane_of = [](std::size_t number) { return "item.operand" + std::to_string(number) + "[lane]"; };
    ProgramNames names{.position = "item.position[lane]", .errors = "errors"};
    std::string inputs;
    std::string outputs;
    for (std::size_t number = 0; number < operands.size(); ++number) {
        std::string& list = number < input_count ? inputs : outputs;
        list.append("X(").append(std::to_string(number)).append(", ").append(name_of(operands[number].dtype));
        list.append(", ").append(operands[number].access).append(") ");
        if (number < input_count) names.inputs.push_back(lane_of(number));
    }

    std::vector<DType> output_dtypes;
    for (const ItemOperand& output : operands.subspan(input_count)) output_dtypes.push_back(output.dtype);
    std::string body;
    for (const std::string& statement : statements_of(program, names, output_dtypes))
        body.append("\\\n    ").append(statement);
    for (std::size_t number = input_count; number < operands.size(); ++number) {
        const DType dtype = operands[number].dtype;
        const i64 result = program.results[number - input_count];
        // The compiler does not see that widening and rounding again changes nothing.
        const std::optional<i64> copied = copied_input(program, result, dtype, operands);
        body.append("\\\n    ").append(lane_of(number)).append(" = convert<").append(name_of(dtype));
        body.append(">(").append(copied ? lane_of(*copied) : value_name(result)).append(");");
    }
    source.constant("width", width).constant("operand_count", static_cast<i64>(operands.size()));
    source.macro("INPUTS(X)", inputs).macro("OUTPUTS(X)", outputs).macro("PROGRAM", body);
}

void add_copy(Recipe& recipe, const TensorInfo& source, Binding from, const TensorInfo& target, Binding to,
              double factor) {
    const DType type = compute_type(source.dtype);
    Program program;
    program.instructions = {{.opcode = TENON_OP_INPUT, .dtype = type}};
    if (factor != 1) {
        program.instructions.push_back({TENON_OP_CONSTANT, type, std::bit_cast<i64>(factor)});
        program.instructions.push_back({TENON_OP_MUL, type, 0, 1});
    }
    program.results = {std::ssize(program.instructions) - 1};
    MapPlanner(program, {source, target}, {from, to}).add_to(recipe);
}

void add_zeros(Recipe& recipe, const TensorInfo& target, Binding to) {
    Program program;
    program.instructions = {{.opcode = TENON_OP_CONSTANT, .dtype = compute_type(target.dtype)}};
    program.results = {0};
    MapPlanner(program, {target}, {to}).add_to(recipe);
}

std::optional<Recipe> plan_map(const Problem& problem, const Gpu&) {
    const std::vector<TensorInfo> tensors = problem.operands();
    std::vector<Binding> bindings;
    for (const TensorInfo& tensor : tensors) bindings.push_back(map_binding(bindings.size(), tensor));
    Recipe recipe;
    MapPlanner(Program(problem), tensors, bindings).add_to(recipe);
    return recipe;
}

}  // namespace tenon::cuda_custom
