// Map: the squared magnitude. Bins 1 to LAST_DOUBLED of a one-sided spectrum stand for a negative frequency as well.
MAP(float) {
    const float2 value = AS_COMPLEX(INPUT(record, row, column));
    const float power = mad(value.x, value.x, value.y * value.y);
    return (uint)column - 1 < LAST_DOUBLED ? 2.0f * power : power;
}
