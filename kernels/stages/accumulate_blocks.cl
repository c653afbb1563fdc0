// Totals since the last reset, for chains of many small records. Records are added up in blocks of BLOCK, which can
// run side by side. Blocks are counted from the reset and not from the chain's start, so the batch changes no bit.
// The first kernel sums each block into `blocks`, behind a copy of the state. The second gives each record's result.
// The state holds the totals of the finished blocks, and then the parts of the open one.
#if IS_FIRST
KERNEL(PARAMETERS, global uchar *blocks) {
#else
KERNEL(PARAMETERS, global OUT *output) {
#endif
    if (!IS_INSIDE(0))
        return;
    const size_t at = PLACE(0);
    global TOTAL *totals = (global TOTAL *)state, *old_totals = (global TOTAL *)blocks;
    global PART *parts = (global PART *)(totals + SIZE), *old_parts = (global PART *)(old_totals + SIZE);
    global PART *sums = old_parts + SIZE;
    const uint open = records_before % BLOCK, end = open + records;
#if IS_FIRST
    if (get_global_id(1) == 0) {
        old_totals[at] = totals[at];
        old_parts[at] = parts[at];
    }
    for (uint block = get_global_id(1); (block + 1) * BLOCK <= end; block += get_global_size(1)) {
        PART part = block ? (PART)(0) : parts[at];
#pragma unroll UNROLLED
        for (size_t record = max(block * BLOCK, open) - open; record < (block + 1) * BLOCK - open; record++)
            part += TERM(record, ROW(0), COLUMN(0));
        sums[(size_t)block * SIZE + at] = part;
    }
#else
    TOTAL total = old_totals[at];
    uint added = 0;
    for (uint block = get_global_id(1); block * BLOCK <= end; block += get_global_size(1)) {
#pragma unroll UNROLLED
        for (; added < block; added++)
            total = ADDED(total, sums[(size_t)added * SIZE + at]);
        PART part = block ? (PART)(0) : old_parts[at];
        const uint stop = min((block + 1) * BLOCK, end) - open;
        for (size_t first = max(block * BLOCK, open) - open; first < stop; first += UNROLLED) {
            PART terms[UNROLLED];
#pragma unroll
            for (uint k = 0; k < UNROLLED; k++)
                terms[k] = TERM(min(first + k, (size_t)stop - 1), ROW(0), COLUMN(0));
#pragma unroll
            for (uint k = 0; k < UNROLLED; k++) {
                if (first + k < stop) {
                    part += terms[k];
                    output[(first + k) * SIZE + at] = RESULT(total, part);
                }
            }
        }
        if (block == end / BLOCK) {
            totals[at] = total;
            parts[at] = part;
        }
    }
#endif
}
