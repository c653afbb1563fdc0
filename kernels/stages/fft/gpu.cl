// One pass of an FFT on a GPU; see points.cl and teams.cl. The maps before the FFT run as it loads its points. Those
// after it (the OPERAND) run on the results while they are in registers, and so does a sum over rows.
KERNEL(PARAMETERS, global OUT *output) {
    local PIECE memory[LINES * PITCH];
    const size_t record = get_global_id(1);
    const uint item = get_local_id(0);
    const uint first_slot = SLOT_OF(item, FIRST_WIDTH), first_member = MEMBER_OF(item, FIRST_WIDTH);
    const uint slot = SLOT_OF(item, LAST_WIDTH), member = MEMBER_OF(item, LAST_WIDTH);
    local PIECE *first_line = memory + first_slot * PITCH, *line = memory + slot * PITCH;
#if SUMS
    float sums[TURNS_OF(LAST_RADIX) * LAST_RADIX];
#pragma unroll
    for (uint k = 0; k < TURNS_OF(LAST_RADIX) * LAST_RADIX; k++)
        sums[k] = 0.0f;
#endif
#pragma unroll 1
    for (uint round = 0; round < TURNS; round++) {
        float2 v[HELD_POINTS];
#pragma unroll
        for (uint turn = 0; turn < TURNS_OF(FIRST_RADIX); turn++) {
            const uint row = LINE_ROW(first_slot, round), j = BUTTERFLY_OF(first_member, turn, FIRST_RADIX);
            const size_t first = OFFSET(first_slot) + j * EACH;
#pragma unroll
            for (uint r = 0; r < FIRST_RADIX; r++) {
                float2 value = AS_COMPLEX(INPUT(record, row, first + r * (LENGTH / FIRST_RADIX)));
#if DONE > 1
                value = times(value, (pass_twiddles + j * DONE + OFFSET(first_slot) % DONE)[r * (POINTS / FIRST_RADIX) * DONE]);
#endif
                v[turn * FIRST_RADIX + r] = value;
            }
            FIRST_BUTTERFLY(v + turn * FIRST_RADIX);
        }
        STEPS;
#pragma unroll
        for (uint turn = 0; turn < TURNS_OF(LAST_RADIX); turn++) {
            if (!(HAS_BUTTERFLY(member, turn, LAST_RADIX) && HAS_LINE(slot) && HAS_SEGMENT(slot, round)))
                continue;
            const uint row = LINE_ROW(slot, round);
            const size_t first = FIRST_BIN(slot) + (member + turn * TEAM) * DONE;
#pragma unroll
            for (uint k = 0; k < LAST_RADIX; k++) {
                const uint step = k * (POINTS / LAST_RADIX) * DONE;
                const float2 BIN = v[turn * LAST_RADIX + k];
                // Where the step alone decides, the compiler can leave out the bins that are not kept.
                const bool is_kept = IS_KEPT(step + LENGTH / LAST_RADIX - 1) || (IS_KEPT(step) && IS_KEPT(first + step));
#if SUMS
                if (FOLDS || is_kept)
                    sums[turn * LAST_RADIX + k] += OPERAND(record, row, first + step);
#else
                if (is_kept)
                    (output + record * SIZE + row * OUT_LENGTH + first)[step] = OPERAND(record, row, first + step);
#endif
            }
        }
    }
#if SUMS
    local float *shares = (local float *)memory;
    barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
    for (uint turn = 0; turn < TURNS_OF(LAST_RADIX); turn++) {
        if (HAS_BUTTERFLY(member, turn, LAST_RADIX)) {
#pragma unroll
            for (uint k = 0; k < LAST_RADIX; k++)
                shares[slot * PITCH + member + turn * TEAM + k * (POINTS / LAST_RADIX)] = sums[turn * LAST_RADIX + k];
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#define SHARE(slot, k) shares[(slot) * PITCH + (k)]
    STORE_SUMS(item, ITEMS);
#undef SHARE
#endif
}
