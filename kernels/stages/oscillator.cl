// Map: the product with an oscillator. Its phase is a 64-bit fraction of a turn, so it is exact however long the run.
MAP(float2) {
    const uint phase = ((first_record + record) * LENGTH + column) * phase_step >> 32;
    const uint quarter = (phase + (1u << 29)) >> 30;
    // Within an eighth of a turn, these terms of the series are as good as sin and cos, and have no branches.
    const float x = (float)as_int(phase - (quarter << 30)) * (M_PI_F / 2147483648.0f), xx = x * x;
    const float sine = mad(mad(mad(mad(1.0f / 362880, xx, -1.0f / 5040), xx, 1.0f / 120), xx, -1.0f / 6), xx * x, x);
    const float cosine = mad(mad(mad(mad(1.0f / 40320, xx, -1.0f / 720), xx, 1.0f / 24), xx, -0.5f), xx, 1.0f);
    // Each quarter turn swaps the two, and changes a sign.
    const uint swap = (as_uint(sine) ^ as_uint(cosine)) & -(quarter & 1);
    const uint real = as_uint(cosine) ^ swap ^ ((quarter + 1) & 2) << 30;
    const uint imaginary = as_uint(sine) ^ swap ^ (quarter & 2) << 30;
    return times(AS_OUT(INPUT(record, row, column)), (float2)(as_float(real), as_float(imaginary)));
}
