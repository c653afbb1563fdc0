// Adds up ROWS rows into PARTS partial sums. LANES work-items share each. The order depends on the shape alone, so a
// sum is the same under any batch.
KERNEL(PARAMETERS, global OUT *output) {
    const size_t record = get_global_id(1);
    const uint width = ITEMS / LANES, item = get_local_id(0), lane = item / width;
    const uint wanted = get_group_id(0) * width + item % width, at = min(wanted, (uint)(SIZE - 1));
    const uint column = at % LENGTH, first = at / LENGTH % PARTS * LANES + lane, top = at / (LENGTH * PARTS) * ROWS;
    const uint turns = ROWS / (PARTS * LANES);
    OUT sum = 0;
#pragma unroll UNROLLED
    for (uint turn = 0; turn < turns; turn++)
        sum += TERM(record, top + first + turn * PARTS * LANES, column);
    if (first + turns * PARTS * LANES < ROWS)
        sum += TERM(record, top + first + turns * PARTS * LANES, column);
#if LANES > 1
    local OUT shares[ITEMS];
    shares[item] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint other = 1; lane == 0 && other < LANES; other++)
        sum += shares[item + other * width];
#endif
    if (lane == 0 && wanted < SIZE)
        output[record * SIZE + at] = sum / DIVISOR;
}
