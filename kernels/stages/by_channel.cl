// Map: uploaded samples, with the channel axis in front. `is_planar` is 1 once they are stored that way.
MAP(OUT) {
    const uint rows = SIZE / OUT_LENGTH / CHANNELS;
    const size_t frame = (size_t)(row % rows * OUT_LENGTH) + column;
    const size_t at = is_planar || CHANNELS == 1 ? (size_t)(row * OUT_LENGTH) + column : frame * CHANNELS + row / rows;
    return SAMPLE(record, at, row / rows);
}
