// `gather`: one output, from where its index points along the source's axis.

typedef struct {
    long wrap, source_size, source_stride;
} Settings;

void compute(const Operand* operands, global const Settings* settings, long position, global long* error_record) {
    const Operand source = operands[0], index = operands[1], output = operands[2];
    const long from = checked_index(load(index, 0).integer, settings->source_size, settings->wrap, error_record);
    if (from >= 0) store(output, 0, load(source, from * settings->source_stride));
}
