// Map: bins 0 to LENGTH of a real signal, from the transform of its packed samples.
MAP(float2) {
    const uint k = column;
    const float2 bin = INPUT(record, row, k % LENGTH);
    const float2 mirror = INPUT(record, row, (LENGTH - k) % LENGTH) * (float2)(1.0f, -1.0f);
    return 0.5f * (bin + mirror + times(times_minus_i(bin - mirror), roots[k]));
}
