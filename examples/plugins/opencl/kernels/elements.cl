// Reading, converting and writing elements of any dtype but f64, which the device says that it lacks.

/// A floating value of any dtype is held in `real`, and an integer or a bool in `integer`.
typedef union {
    float real;
    long integer;
} Value;

/// A tensor, as one work item sees it. An immediate has no buffer, and `offset` holds its value.
typedef struct {
    global uchar* buffer;
    long offset;  // in bytes
    long first;   // the work item's own element
    int dtype;
} Operand;

Value real(float number) {
    return (Value){.real = number};
}

Value integer(long number) {
    return (Value){.integer = number};
}

bool is_floating(int dtype) {
    return dtype <= TENON_F16;
}

/// Rounds to nearest, ties to even.
ushort to_bf16(float number) {
    const uint bits = as_uint(number);
    return isnan(number) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

float from_bf16(ushort bits) {
    return as_float((uint)bits << 16);
}

float rounded_to_f16(float number) {
    ushort bits;
    vstore_half_rte(number, 0, (half*)&bits);
    return vload_half(0, (half*)&bits);
}

/// Converts a value of dtype `from` to one that dtype `to` can hold exactly.
Value converted(Value value, int from, int to) {
    const bool floating = is_floating(from);
    if (to == TENON_BOOL) return integer(floating ? value.real != 0 : value.integer != 0);
    if (is_floating(to)) {
        const float single = floating ? value.real : (float)value.integer;
        return real(to == TENON_F32 ? single : to == TENON_F16 ? rounded_to_f16(single) : from_bf16(to_bf16(single)));
    }
    const long whole = floating ? convert_long_sat(value.real) : value.integer;
    return integer(to == TENON_I32 ? (int)whole : to == TENON_U8 ? (uchar)whole : whole);
}

/// The element that lies `step` elements after the work item's own.
Value load(Operand operand, long step) {
    if (!operand.buffer) return integer(operand.offset);
    global const void* data = operand.buffer + operand.offset;
    const long at = operand.first + step;
    switch (operand.dtype) {
        case TENON_F32: return real(((global const float*)data)[at]);
        case TENON_BF16: return real(from_bf16(((global const ushort*)data)[at]));
        case TENON_F16: return real(vload_half(at, (global const half*)data));
        case TENON_I64: return integer(((global const long*)data)[at]);
        case TENON_I32: return integer(((global const int*)data)[at]);
        default: return integer(((global const uchar*)data)[at]);
    }
}

/// Writes there a value that is floating if the operand is, and rounds or wraps it on the way.
void store(Operand operand, long step, Value value) {
    global void* data = operand.buffer + operand.offset;
    const long at = operand.first + step;
    switch (operand.dtype) {
        case TENON_F32: ((global float*)data)[at] = value.real; break;
        case TENON_BF16: ((global ushort*)data)[at] = to_bf16(value.real); break;
        case TENON_F16: vstore_half_rte(value.real, at, (global half*)data); break;
        case TENON_I64: ((global long*)data)[at] = value.integer; break;
        case TENON_I32: ((global int*)data)[at] = value.integer; break;
        default: ((global uchar*)data)[at] = value.integer;
    }
}

// Integers must wrap, which only unsigned ones are sure to do.
Value plus(bool floating, Value a, Value b) {
    return floating ? real(a.real + b.real) : integer((ulong)a.integer + b.integer);
}

Value times(bool floating, Value a, Value b) {
    return floating ? real(a.real * b.real) : integer((ulong)a.integer * b.integer);
}
