// Map: the magnitude of a complex value.
MAP(float) {
    const float2 value = INPUT(record, row, column);
    return hypot(value.x, value.y);
}
