// Map: the magnitude of a complex value.
float NAME(PARAMETERS, size_t record, uint at) {
    const float2 value = INPUT(record, at);
    return hypot(value.x, value.y);
}
