// Stores the output of the preceding maps.
KERNEL(PARAMETERS, global OUT *output) {
    const size_t record = get_global_id(1);
    OUT held[HELD];
#pragma unroll
    for (uint k = 0; k < HELD; k++)
        held[k] = STORED(record, ROW(k), COLUMN(k));
#pragma unroll
    for (uint k = 0; k < HELD; k++) {
        if (IS_INSIDE(k))
            output[record * SIZE + PLACE(k)] = held[k];
    }
}
