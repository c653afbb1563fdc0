// Map: bins 0 to LENGTH of a real signal, from the transform of its packed samples.
float2 NAME(PARAMETERS, size_t record, uint at) {
    const uint row = at / (LENGTH + 1) * LENGTH, k = at % (LENGTH + 1);
    const float2 bin = INPUT(record, row + k % LENGTH);
    const float2 mirror = INPUT(record, row + (LENGTH - k) % LENGTH) * (float2)(1.0f, -1.0f);
    return 0.5f * (bin + mirror + times(times_minus_i(bin - mirror), roots[k]));
}
