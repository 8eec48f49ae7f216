// `matmul`: the dot product of one row and one column.

typedef struct {
    long depth, left_stride, right_stride;
} Settings;

Value any_product(Operand left, Operand right, Settings line) {
    const bool floating = is_floating(left.dtype);
    Value total = integer(0);  // the bits of 0.0 too
    for (long at = 0; at < line.depth; ++at) {
        const Value term = times(floating, load(left, at * line.left_stride), load(right, at * line.right_stride));
        total = plus(floating, total, term);
    }
    return total;
}

/// The same for f32, where most of a model's time goes, without asking for the dtype at each term.
Value f32_product(Operand left, Operand right, Settings line) {
    global const float* row = (global const float*)(left.buffer + left.offset) + left.first;
    global const float* column = (global const float*)(right.buffer + right.offset) + right.first;
    float total = 0;
    for (long at = 0; at < line.depth; ++at) total += row[at * line.left_stride] * column[at * line.right_stride];
    return real(total);
}

void compute(const Operand* operands, global const Settings* settings, long position, global long* error_record) {
    const Operand left = operands[0], right = operands[1];
    const bool is_f32 = left.dtype == TENON_F32;
    store(operands[2], 0, is_f32 ? f32_product(left, right, *settings) : any_product(left, right, *settings));
}
