// Map: a reduction of only a few values.
MAP(float) {
    const uint at = row * OUT_LENGTH + column;
    float2 total = NOTHING();
#pragma unroll
    for (uint index = 0; index < COUNT(at); index++)
        total = JOINED(total, ONE(record, at, index));
    return FINISHED(total);
}
