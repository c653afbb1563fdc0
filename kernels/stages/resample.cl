// Map: linear interpolation along the last axis. `places` holds the sample below each position, and the fraction.
MAP(OUT) {
    const uint2 place = places[(size_t)(row % POSITION_ROWS * OUT_LENGTH) + column];
    const OUT low = INPUT(record, row, (size_t)place.x), high = INPUT(record, row, (size_t)place.x + (LENGTH > 1));
    return mad(high - low, (OUT)(as_float(place.y)), low);
}
