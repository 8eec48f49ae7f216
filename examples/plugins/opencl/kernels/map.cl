// `map`, as an interpreter. Generated source would run faster, but every new formula would wait for the compiler.

typedef struct {
    long opcode, dtype, a, b, c;
} Instruction;

/// The instructions follow it, and then for each output the instruction whose value it gets.
typedef struct {
    long input_count, output_count, instruction_count;
} Settings;

float real_arithmetic(int opcode, float a, float b) {
    switch (opcode) {
        case TENON_OP_NEG: return -a;
        case TENON_OP_ABS: return fabs(a);
        case TENON_OP_SQRT: return sqrt(a);
        case TENON_OP_RSQRT: return 1 / sqrt(a);
        case TENON_OP_EXP: return exp(a);
        case TENON_OP_EXPM1: return expm1(a);
        case TENON_OP_LOG: return log(a);
        case TENON_OP_LOG1P: return log1p(a);
        case TENON_OP_SIN: return sin(a);
        case TENON_OP_COS: return cos(a);
        case TENON_OP_TAN: return tan(a);
        case TENON_OP_ASIN: return asin(a);
        case TENON_OP_ACOS: return acos(a);
        case TENON_OP_ATAN: return atan(a);
        case TENON_OP_SINH: return sinh(a);
        case TENON_OP_COSH: return cosh(a);
        case TENON_OP_TANH: return fabs(a) > 10 ? sign(a) : tanh(a);  // PoCL's never quite reaches 1
        case TENON_OP_ERF: return erf(a);
        case TENON_OP_FLOOR: return floor(a);
        case TENON_OP_CEIL: return ceil(a);
        case TENON_OP_ROUND: return rint(a);
        case TENON_OP_ADD: return a + b;
        case TENON_OP_SUB: return a - b;
        case TENON_OP_MUL: return a * b;
        case TENON_OP_DIV: return a / b;
        case TENON_OP_REM: return fmod(a, b);
        case TENON_OP_POW: return pow(a, b);
        case TENON_OP_MIN: return isnan(a) || a < b ? a : b;  // fmin and fmax would lose a NaN
        default: return isnan(a) || a > b ? a : b;
    }
}

ulong integer_power(long base, long exponent) {
    ulong power = exponent >= 0 || abs(base) == 1;
    for (ulong square = base, bits = exponent; bits != 0; square *= square, bits >>= 1) {
        if (bits & 1) power *= square;
    }
    return power;
}

ulong integer_arithmetic(int opcode, long a, long b, global long* error_record) {
    if (b == 0 && (opcode == TENON_OP_DIV || opcode == TENON_OP_REM)) {
        report(error_record, TENON_FAULT_DIVISION_BY_ZERO, 0, 0);
        return 0;
    }
    switch (opcode) {
        case TENON_OP_NEG: return -(ulong)a;
        case TENON_OP_ABS: return abs(a);
        case TENON_OP_NOT: return !a;
        case TENON_OP_AND: return a && b;
        case TENON_OP_OR: return a || b;
        case TENON_OP_ADD: return (ulong)a + b;
        case TENON_OP_SUB: return (ulong)a - b;
        case TENON_OP_MUL: return (ulong)a * b;
        case TENON_OP_DIV: return b == -1 ? -(ulong)a : a / b;  // the lowest number divided by -1 may trap
        case TENON_OP_REM: return b == -1 ? 0 : a % b;
        case TENON_OP_POW: return integer_power(a, b);
        case TENON_OP_MIN: return min(a, b);
        default: return max(a, b);
    }
}

bool compare(int opcode, bool floating, Value a, Value b) {
    const bool equal = floating ? a.real == b.real : a.integer == b.integer;
    const bool less = floating ? a.real < b.real : a.integer < b.integer;
    return opcode == TENON_OP_EQ ? equal : opcode == TENON_OP_NE ? !equal : less || (opcode == TENON_OP_LE && equal);
}

/// The value of instruction `at`, given those of the earlier ones.
Value evaluate(global const Instruction* program, int at, const Value* values, const Operand* inputs, long position,
               global long* error_record) {
    const Instruction step = program[at];
    switch (step.opcode) {
        case TENON_OP_INPUT: return converted(load(inputs[step.a], 0), inputs[step.a].dtype, step.dtype);
        case TENON_OP_CONSTANT: return converted(integer(step.a), step.dtype, step.dtype);
        case TENON_OP_INDEX: return integer(position);
        case TENON_OP_RANDOM: return draw(step.dtype, values[step.a].integer, values[step.b].integer, position);
        case TENON_OP_CAST: return converted(values[step.a], program[step.a].dtype, step.dtype);
        case TENON_OP_SELECT: return values[values[step.a].integer ? step.b : step.c];
    }
    const Value a = values[step.a];
    const Value b = step.opcode >= TENON_OP_ADD ? values[step.b] : a;
    const bool floating = is_floating(program[step.a].dtype);
    if (step.opcode >= TENON_OP_EQ && step.opcode <= TENON_OP_LE) return integer(compare(step.opcode, floating, a, b));
    const Value result = floating ? real(real_arithmetic(step.opcode, a.real, b.real))
                                  : integer(integer_arithmetic(step.opcode, a.integer, b.integer, error_record));
    return converted(result, step.dtype, step.dtype);
}

void compute(const Operand* operands, global const Settings* settings, long position, global long* error_record) {
    global const Instruction* program = (global const Instruction*)(settings + 1);
    global const long* results = (global const long*)(program + settings->instruction_count);

    Value values[VALUE_ROOM];
    for (int at = 0; at < settings->instruction_count; ++at) {
        values[at] = evaluate(program, at, values, operands, position, error_record);
    }
    // Stores come last, because an output may be an input's memory.
    for (int at = 0; at < settings->output_count; ++at) {
        const Operand output = operands[settings->input_count + at];
        store(output, 0, converted(values[results[at]], program[results[at]].dtype, output.dtype));
    }
}
