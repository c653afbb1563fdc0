// Map: each ROWS rows, one after the other, cut into SEGMENTS rows.
MAP(OUT) {
    const size_t along = (size_t)(row % SEGMENTS * OUT_LENGTH) + column;
#if ROWS > 1
    return FLAT(record, (size_t)(row / SEGMENTS * ROWS * LENGTH) + along);
#else
    return INPUT(record, row / SEGMENTS, along);
#endif
}
