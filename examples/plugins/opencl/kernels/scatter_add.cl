// `scatter_add`: one line along the axis. It copies the base, which may be the output itself, and adds the source.

typedef struct {
    long wrap, base_size, source_size, base_stride, index_stride, source_stride, output_stride;
} Settings;

void compute(const Operand* operands, global const Settings* settings, long position, global long* error_record) {
    const Operand base = operands[0], index = operands[1], source = operands[2], output = operands[3];
    const Settings line = *settings;
    for (long at = 0; at < line.base_size; ++at) {
        store(output, at * line.output_stride, load(base, at * line.base_stride));
    }
    for (long at = 0; at < line.source_size; ++at) {
        const long given = load(index, at * line.index_stride).integer;
        const long to = checked_index(given, line.base_size, line.wrap, error_record);
        if (to < 0) continue;
        const Value so_far = load(output, to * line.output_stride);
        const Value addend = load(source, at * line.source_stride);
        store(output, to * line.output_stride, plus(is_floating(output.dtype), so_far, addend));
    }
}
