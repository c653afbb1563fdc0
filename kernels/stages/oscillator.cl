// Map: the product with an oscillator. Its phase is a 64-bit fraction of a turn, so it is exact however long the run.
float2 NAME(PARAMETERS, size_t record, uint at) {
    const ulong phase = ((first_record + record) * LENGTH + at % LENGTH) * phase_step;
    const float angle = (float)as_int((uint)(phase >> 32)) * (M_PI_F / 2147483648.0f);
    return times(AS_OUT(INPUT(record, at)), (float2)(cos(angle), sin(angle)));
}
