// One step of eight transforms on a CPU, in place: it joins RADIX transforms of JOINED points each.
INLINE void NAME(local point *points, global const float2 *twiddles) {
#pragma unroll 1
    for (local point *block = points; block < points + POINTS; block += RADIX * JOINED) {
#pragma unroll 1
        for (uint j = 0; j < JOINED; j++) {
            point v[RADIX];
#pragma unroll
            for (uint r = 0; r < RADIX; r++)
                v[r] = JOINED > 1 && r ? turned(block[j + r * JOINED], twiddles[r * JOINED + j]) : block[j + r * JOINED];
            BUTTERFLY(v);
#pragma unroll
            for (uint r = 0; r < RADIX; r++)
                block[j + r * JOINED] = v[r];
        }
    }
}
