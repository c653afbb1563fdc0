// A work-group counts its part of a record into one slice of the bins, as many as fit in local memory.
kernel void NAME(PARAMETERS, global uint *output) {
    local uint counts[SLICE];
    const size_t record = get_global_id(1);
    const uint item = get_local_id(0), part = get_group_id(0) % PARTS, first = get_group_id(0) / PARTS * SLICE;
    const float low = edges[0], high = edges[BINS], scale = BINS / (high - low);
    for (uint bin = item; bin < SLICE; bin += ITEMS)
        counts[bin] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint at = part * ITEMS + item; at < VALUES; at += PARTS * ITEMS) {
        const float value = INPUT(record, at);
        if (value >= low && value <= high) {
            uint bin = min(convert_uint_sat((value - low) * scale), (uint)(BINS - 1));
            // Rounding can put a value on the wrong side of an edge.
            if (value < edges[bin])
                bin--;
            else if (bin + 1 < BINS && value >= edges[bin + 1])
                bin++;
            if (bin - first < SLICE)
                atomic_inc(counts + (bin - first));
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint bin = item; bin < SLICE && first + bin < BINS; bin += ITEMS)
        output[record * SIZE + part * BINS + first + bin] = counts[bin];
}
