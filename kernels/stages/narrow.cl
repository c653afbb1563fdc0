// float64 to float32, on a device that has no doubles. Each is read as two 32-bit halves, the low one first.
kernel void NAME(PARAMETERS, global float *output) {
    const size_t record = get_global_id(1);
    const uint at = get_global_id(0);
    if (at >= SIZE)
        return;
    const uint2 bits = wide[record * SIZE + at];
    const int exponent = bits.y >> 20 & 0x7FF;
    const ulong fraction = upsample(bits.y & 0xFFFFF, bits.x);
    const float special = fraction ? NAN : INFINITY;
    const float size = exponent == 0x7FF ? special : ldexp(convert_float_rte(fraction | 1UL << 52), exponent - 1075);
    output[record * SIZE + at] = bits.y >> 31 ? -size : size;
}
