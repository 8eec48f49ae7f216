// `reduce`: one output from its `count` inputs, in row-major order.

/// The size and stride of each reduced axis follow it, the innermost first.
typedef struct {
    long opcode, gives_position, count, rank;
} Settings;

long step_to(long position, global const Settings* settings) {
    global const long* axis = (global const long*)(settings + 1);
    long step = 0;
    for (int left = settings->rank; left > 1; --left, axis += 2) {
        step += position % axis[0] * axis[1];
        position /= axis[0];
    }
    return step + position * axis[1];
}

/// The first NaN wins, and else the first extreme.
bool beats(int opcode, bool floating, Value value, Value best) {
    if (!floating) return opcode == TENON_OP_MAX ? value.integer > best.integer : value.integer < best.integer;
    if (isnan(best.real)) return false;
    return isnan(value.real) || (opcode == TENON_OP_MAX ? value.real > best.real : value.real < best.real);
}

/// Kahan's sum, whose error does not grow with its length: `excess` is what rounding has added to the total so far.
float add_carefully(float total, float term, float* excess) {
    const float corrected = term - *excess, sum = total + corrected;
    *excess = isfinite(sum) ? sum - total - corrected : 0;
    return sum;
}

void compute(const Operand* operands, global const Settings* settings, long position, global long* error_record) {
    const Operand input = operands[0];
    const bool floating = is_floating(input.dtype);
    Value result = load(input, 0);
    long winner = 0;
    float excess = 0;
    for (long at = 1; at < settings->count; ++at) {
        const Value value = load(input, step_to(at, settings));
        if (settings->opcode == TENON_OP_ADD) {
            result = floating ? real(add_carefully(result.real, value.real, &excess)) : plus(false, result, value);
        } else if (settings->opcode == TENON_OP_MUL) {
            result = times(floating, result, value);
        } else if (beats(settings->opcode, floating, value, result)) {
            result = value;
            winner = at;
        }
    }
    store(operands[1], 0, settings->gives_position ? integer(winner) : result);
}
