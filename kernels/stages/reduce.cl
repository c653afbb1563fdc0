// Reduces each of ROWS rows of COUNT values to PARTS partial results. A team of TEAM work-items takes each part.
// The order of the operations depends on the shape alone, so a result is the same under any batch.
KERNEL(PARAMETERS, OUTPUTS) {
    local float2 shares[ITEMS];
    const size_t record = get_global_id(1);
    const uint item = get_local_id(0), lane = item % TEAM, team = get_global_id(0) / TEAM;
    const uint row = min(team / PARTS, (uint)(ROWS - 1)), part = team % PARTS, count = COUNT(row);
    if (TEAM == ITEMS && PARTS > 1 && part * HELD * TEAM >= count) {  // most parts of a small region
        if (lane == 0)
            STORE(record, team, NOTHING());
        return;
    }
    float2 held[HELD];
#pragma unroll
    for (uint k = 0; k < HELD; k++)
        held[k] = NOTHING();
    uint first = part * (HELD * TEAM) + lane;
    for (; first + (HELD - 1) * TEAM < count; first += PARTS * HELD * TEAM) {
#pragma unroll
        for (uint k = 0; k < HELD; k++)
            held[k] = JOINED(held[k], ONE(record, row, (size_t)first + k * TEAM));
    }
    if (first < count) {
#pragma unroll
        for (uint k = 0; k < HELD; k++) {
            const float2 one = ONE(record, row, min(first + k * TEAM, count - 1));
            held[k] = JOINED(held[k], first + k * TEAM < count ? one : NOTHING());
        }
    }
#pragma unroll
    for (uint k = 1; k < HELD; k++)
        held[0] = JOINED(held[0], held[k]);
    float2 total = held[0];
#if TEAM > 1
    shares[item] = total;
#pragma unroll
    for (uint reach = TEAM / 2; reach > 0; reach /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < reach)
            shares[item] = total = JOINED(total, shares[item + reach]);
    }
#endif
    if (lane == 0 && team < ROWS * PARTS)
        STORE(record, team, total);
}
