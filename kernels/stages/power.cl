// Map: the squared magnitude. Bins 1 to LAST_DOUBLED of a one-sided spectrum stand for a negative frequency as well.
float NAME(PARAMETERS, size_t record, uint at) {
    const float2 value = AS_COMPLEX(INPUT(record, at));
    const int bin = at % LENGTH;
    return (value.x * value.x + value.y * value.y) * (bin >= 1 && bin <= LAST_DOUBLED ? 2.0f : 1.0f);
}
