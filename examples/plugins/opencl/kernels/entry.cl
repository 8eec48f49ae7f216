// The kernel of every op. It finds one work item's place in each operand, and calls the op's `compute`.
// plan.cpp writes the table, and defines FOR_EACH_OPERAND(DO) as DO(0) DO(1) and so on: a cl_mem can reach a kernel
// only as a parameter of its own.

#define PARAMETERS(n) , global uchar *buffer##n, long offset##n
#define OPERAND(n) {buffer##n, offset##n},

kernel void entry(global const long* table, long count, global long* error_record,
                  long operand_count FOR_EACH_OPERAND(PARAMETERS)) {
    const long position = get_global_id(1) * get_global_size(0) + get_global_id(0);
    if (position >= count) return;

    Operand operands[] = {FOR_EACH_OPERAND(OPERAND)};
    const long rank = *table++;
    for (int at = 0; at < operand_count; ++at) operands[at].dtype = *table++;

    // Each axis, the innermost first, is a size and then each operand's stride.
    long rest = position;
    for (int axis = 0; axis < rank; ++axis) {
        const long size = *table++;
        for (int at = 0; at < operand_count; ++at) operands[at].first += rest % size * *table++;
        rest /= size;
    }
    compute(operands, (global const Settings*)table, position, error_record);
}
