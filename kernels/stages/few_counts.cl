// Map: one bin of a histogram of only a few values.
MAP(uint) {
    const float2 low = edges[column], high = edges[column + 1];
    uint counted = 0;
    for (uint index = 0; index < VALUES; index++) {
        const float2 value = VALUE(record, (size_t)row * VALUES + index);
        counted += REACHES(value, low) && !REACHES(value, high);
    }
    return counted;
}
