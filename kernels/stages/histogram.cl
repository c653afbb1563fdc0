// A work-group counts its part of a row of VALUES values into one slice of the bins, as many as fit in local memory.
// There is one more count at each end, for whatever lies outside the slice.
KERNEL(PARAMETERS, global uint *output) {
    local uint counts[SLICE + 2];
    local EDGE_TYPE near[SLICE + 1];
    const size_t record = get_global_id(1);
    const uint slices = (BINS + SLICE - 1) / SLICE, item = get_local_id(0), group = get_group_id(0);
    const uint part = group % PARTS, first = group / PARTS % slices * SLICE, row = group / (PARTS * slices);
    const uint bins = min((uint)SLICE, BINS - first);
    const float2 low = edges[first];
    for (uint bin = item; bin < bins + 2; bin += ITEMS) {
        counts[bin] = 0;
        if (bin <= bins)
            near[bin] = *(global const EDGE_TYPE *)(edges + first + bin);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint start = part * HELD * ITEMS + item; start < VALUES; start += PARTS * HELD * ITEMS) {
        float2 held[HELD];
#pragma unroll
        for (uint k = 0; k < HELD; k++) {
            const bool is_inside = VALUES % (HELD * ITEMS) == 0 || start + k * ITEMS < VALUES;
            held[k] = VALUE(record, (size_t)row * VALUES + (is_inside ? (size_t)start + k * ITEMS : 0));
            held[k].x = is_inside ? held[k].x : NAN;
        }
#pragma unroll
        for (uint k = 0; k < HELD; k++) {
            const float2 value = held[k];
            const float above = IS_WIDE ? (value.x - low.x) + (value.y - low.y) : value.x - low.x;
            // A sum with `whole` has the nearest whole number in its low bits, and is faster than a conversion.
            const float whole = 0x1p23f, place = fmax(mad(above, scale, whole), whole);
            const uint edge = as_uint(fmin(place, whole + bins)) - as_uint(whole);
            // Rounding could put a value on the wrong side of the nearest edge, so that edge decides.
            const float2 limit = near[edge];
            local uint *count = counts + edge + REACHES(value, limit);
#if ITEMS > 1
            atomic_inc(count);
#else
            ++*count;
#endif
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint bin = item; bin < bins; bin += ITEMS)
        output[record * SIZE + (row * PARTS + part) * BINS + first + bin] = counts[bin + 1];
}
