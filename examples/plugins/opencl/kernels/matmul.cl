// `matmul`: the dot product of one row and one column.

typedef struct {
    long depth, left_stride, right_stride;
} Settings;

void compute(const Operand* operands, global const Settings* settings, long position, global long* error_record) {
    const Operand left = operands[0], right = operands[1];
    const bool floating = is_floating(left.dtype);
    Value total = integer(0);  // the bits of 0.0 too
    for (long at = 0; at < settings->depth; ++at) {
        const Value a = load(left, at * settings->left_stride);
        const Value b = load(right, at * settings->right_stride);
        total = plus(floating, total, times(floating, a, b));
    }
    store(operands[2], 0, total);
}
