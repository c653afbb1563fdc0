// One pass of an FFT on a CPU; see points.cl. One work-item transforms up to eight lines, one in each vector lane.
// The maps before the FFT run as it loads its points, and those after it (the OPERAND) as it stores or sums them.
KERNEL(PARAMETERS, global OUT *output) {
    local point points[POINTS];
    const size_t record = get_global_id(1);
#if SUMS
    local half_point sums[POINTS];
    for (uint k = 0; k < POINTS; k++)
        sums[k] = 0.0f;
#endif
#pragma unroll 1
    for (uint round = 0; round < TURNS; round++) {
        uint rows[LINES], offsets[LINES];
#pragma unroll
        for (uint slot = 0; slot < LINES; slot++) {
            rows[slot] = LINE_ROW(slot, round);
            offsets[slot] = OFFSET(slot);
        }
#pragma clang loop unroll(disable) vectorize(disable)
        for (size_t n = 0; n < POINTS; n++) {
            float lanes[16] = {0.0f};
#pragma unroll
            for (uint slot = 0; slot < LINES; slot++) {
                float2 value = AS_COMPLEX(INPUT(record, rows[slot], offsets[slot] + n * EACH));
#if DONE > 1
                value = times(value, pass_twiddles[n * DONE + offsets[slot] % DONE]);
#endif
                lanes[slot] = value.x;
                lanes[8 + slot] = value.y;
            }
            points[order[n]] = (point)(EIGHT(lanes), EIGHT(lanes + 8));
        }
        STEPS;
        local const float *values = (local const float *)points;
#if SUMS && IS_PLAIN_POWER
        float present[8] = {0.0f};
#pragma unroll
        for (uint slot = 0; slot < LINES; slot++)
            present[slot] = HAS_SEGMENT(slot, round);
        const int8 is_present = EIGHT(present) > 0.0f;
        for (uint k = 0; k < POINTS; k++)
            sums[k] += is_present ? mad(points[k].lo, points[k].lo, points[k].hi * points[k].hi) : 0.0f;
#else
#pragma unroll 1
        for (uint slot = 0; slot < LINES; slot++) {
            if (!(HAS_LINE(slot) && HAS_SEGMENT(slot, round)))
                continue;
            const uint row = LINE_ROW(slot, round);
            for (uint k = 0; k < POINTS && IS_KEPT(FIRST_BIN(slot) + k * DONE); k++) {
                const size_t column = FIRST_BIN(slot) + k * DONE;
                const float2 BIN = (float2)(values[16 * k + slot], values[16 * k + 8 + slot]);
#if SUMS
                ((local float *)sums)[8 * k + slot] += OPERAND(record, row, column);
#else
                output[record * SIZE + row * OUT_LENGTH + column] = OPERAND(record, row, column);
#endif
            }
        }
#endif
    }
#if SUMS
#define SHARE(slot, k) ((local float *)sums)[8 * (k) + (slot)]
    STORE_SUMS(0, 1);
#undef SHARE
#endif
}
