// Map: the first KEPT values of an inverse transform, which are those of the forward one in reverse.
float2 NAME(PARAMETERS, size_t record, uint at) {
    return INPUT(record, at / KEPT * LENGTH + (LENGTH - at % KEPT) % LENGTH);
}
