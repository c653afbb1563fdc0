// One step of Stockham's FFT on LINES lines of POINTS points in local memory.
// It joins RADIX transforms of DONE points each into one. A work-item keeps its butterflies in registers meanwhile.
void NAME(local float2 *points, global const float2 *twiddles) {
    const uint each = POINTS / RADIX;
    float2 held[TURNS][RADIX];
#if ITEMS > 1
#pragma unroll
#endif
    for (uint turn = 0; turn < TURNS; turn++) {
        const uint butterfly = turn * ITEMS + get_local_id(0), j = butterfly % each;
        if (butterfly < LINES * each) {
            float2 v[RADIX];
#pragma unroll
            for (uint r = 0; r < RADIX; r++) {
                v[r] = points[butterfly / each * PITCH + PADDED(j + r * each)];
                if (DONE > 1 && r > 0)
                    v[r] = times(v[r], twiddles[r * DONE + j % DONE]);
            }
#if RADIX % 2 == 0
            TRANSFORM(v);
#pragma unroll
            for (uint k = 0; k < RADIX; k++)
                held[turn][k] = v[k];
#else
            // Points r and RADIX - r have conjugate factors, and so do bins k and RADIX - k.
            const float cosines[RADIX] = {COSINES}, sines[RADIX] = {SINES};
#pragma unroll
            for (uint k = 0; k <= RADIX / 2; k++) {
                float2 even = v[0], odd = 0.0f;
#pragma unroll
                for (uint r = 1; r <= RADIX / 2; r++) {
                    even = mad(v[r] + v[RADIX - r], (float2)(cosines[r * k % RADIX]), even);
                    odd = mad(v[r] - v[RADIX - r], (float2)(sines[r * k % RADIX]), odd);
                }
                held[turn][(RADIX - k) % RADIX] = even - times_minus_i(odd);
                held[turn][k] = even + times_minus_i(odd);
            }
#endif
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#if ITEMS > 1
#pragma unroll
#endif
    for (uint turn = 0; turn < TURNS; turn++) {
        const uint butterfly = turn * ITEMS + get_local_id(0), j = butterfly % each;
        if (butterfly < LINES * each) {
#pragma unroll
            for (uint k = 0; k < RADIX; k++)
                points[butterfly / each * PITCH + PADDED(j / DONE * DONE * RADIX + j % DONE + k * DONE)] = held[turn][k];
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}
