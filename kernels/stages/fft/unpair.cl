// Map: the first BINS bins of each real row, from the transforms of the pairs.
float2 NAME(PARAMETERS, size_t record, uint at) {
    const uint k = at % BINS, row = at / BINS % ROWS;
    const uint pair = (at / (BINS * ROWS) * ((ROWS + 1) / 2) + row / 2) * LENGTH;
    const float2 bin = INPUT(record, pair + k);
    const float2 mirror = INPUT(record, pair + (LENGTH - k) % LENGTH) * (float2)(1.0f, -1.0f);
    return 0.5f * (row % 2 ? times_minus_i(bin - mirror) : bin + mirror);
}
