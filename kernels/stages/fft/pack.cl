// Map: two real samples as one complex one, which halves the transform.
float2 NAME(PARAMETERS, size_t record, uint at) {
    return (float2)(INPUT(record, 2 * at), INPUT(record, 2 * at + 1));
}
