// One step of a line's transform on a GPU. The work-items of its team exchange the results of the step before, whose
// radix was BEFORE, through local memory. Each then joins RADIX transforms of JOINED points, in registers.
// If memory is short, the real and the imaginary parts go through it one after the other.
INLINE void NAME(float2 *v, local PIECE *from, uint giver, local PIECE *to, uint taker, global const float2 *twiddles) {
    float2 taken[TURNS_OF(RADIX) * RADIX];
#pragma unroll
    for (uint piece = 0; piece < PIECES; piece++) {
        barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
        for (uint turn = 0; turn < TURNS_OF(BEFORE); turn++) {
            const uint j = giver + turn * TEAM, done = JOINED / BEFORE;
            local PIECE *place = from + PADDED(j / done * JOINED + j % done);
            if (HAS_BUTTERFLY(giver, turn, BEFORE)) {
#pragma unroll
                for (uint k = 0; k < BEFORE; k++) {
                    const float2 value = v[turn * BEFORE + k];
                    place[k * PADDED(done)] = PIECE_OF(value, piece);
                }
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
        for (uint turn = 0; turn < TURNS_OF(RADIX); turn++) {
            local const PIECE *place = to + PADDED(BUTTERFLY_OF(taker, turn, RADIX));
#pragma unroll
            for (uint r = 0; r < RADIX; r++) {
                if (piece == 0)
                    taken[turn * RADIX + r] = place[r * PADDED(POINTS / RADIX)];
#if PIECES > 1
                else
                    taken[turn * RADIX + r].y = place[r * PADDED(POINTS / RADIX)];
#endif
            }
        }
    }
#pragma unroll
    for (uint turn = 0; turn < TURNS_OF(RADIX); turn++) {
        global const float2 *factors = twiddles + BUTTERFLY_OF(taker, turn, RADIX) % JOINED;
        v[turn * RADIX] = taken[turn * RADIX];
#pragma unroll
        for (uint r = 1; r < RADIX; r++)
            v[turn * RADIX + r] = times(taken[turn * RADIX + r], factors[r * JOINED]);
        BUTTERFLY(v + turn * RADIX);
    }
}
