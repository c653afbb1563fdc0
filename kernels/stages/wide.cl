// Values that a float cannot hold, as the nearest float and a residual. Doubles are read and written as two 32-bit
// halves, the low one first, so that no device needs double precision.

INLINE float times_power_of_two(float value, int exponent) {
    const int whole = clamp(exponent, -252, 252), first = whole / 2;
    return value * as_float((first + 127) << 23) * as_float((whole - first + 127) << 23);
}

// The nearest float to bits × 2^-shift, and its residual.
INLINE float2 split_double(uint2 bits, int shift) {
    const int exponent = bits.y >> 20 & 0x7FF, rest = bits.x & 0x1FFFFFFF;
    const uint top = (bits.y & 0xFFFFF) << 3 | bits.x >> 29;
    const int rounds_up = rest + (int)(top & 1) > 0x10000000;
    const float sign = exponent == 0 ? 0.0f : bits.y >> 31 ? -1.0f : 1.0f;
    const float nearest = times_power_of_two(sign * as_float(0x3F800000 + top + rounds_up), exponent - 1023 - shift);
    const float residual = sign * (float)(rest - (rounds_up << 29)) * 0x1p-52f;
    if (exponent == 0x7FF)
        return (float2)((top | rest) ? NAN : sign * INFINITY, 0.0f);
    return (float2)(nearest, isinf(nearest) ? 0.0f : times_power_of_two(residual, exponent - 1023 - shift));
}

INLINE float2 split_long(long value) {
    const float nearest = (float)value;
    return (float2)(nearest, (float)(value - convert_long_sat(nearest)));
}

INLINE float2 split_float(float value) { return (float2)(value, 0.0f); }
INLINE float2 split_bits(uint2 bits) { return split_double(bits, 0); }

// NaN for zero and for values that are not finite, so that a maximum leaves those out.
INLINE float exponent_of(uint2 bits) {
    const int exponent = bits.y >> 20 & 0x7FF;
    return exponent == 0 || exponent == 0x7FF ? NAN : (float)(exponent - 1023);
}

// value × 2^shift as a double.
INLINE uint2 widened(float value, int shift) {
    int own;
    const uint fraction = as_uint(frexp(value, &own)) & 0x7FFFFF, sign = as_uint(value) & 0x80000000;
    const int exponent = own + shift + 1022;
    if (isnan(value))
        return (uint2)(0, 0x7FF80000);
    if (value == 0.0f || (isfinite(value) && exponent <= 0))
        return (uint2)(0, sign);
    if (isinf(value) || exponent >= 0x7FF)
        return (uint2)(0, sign | 0x7FF00000);
    return (uint2)(fraction << 29, sign | exponent << 20 | fraction >> 3);
}

// Whether a >= b, for numbers that are the nearest float and, if IS_WIDE, a residual.
#define REACHES(a, b) (IS_WIDE && (a).x == (b).x ? (a).y >= (b).y : (a).x >= (b).x)
