// Map: a power in dB. Zero gives the level of the smallest float, and NaN stays NaN.
float NAME(PARAMETERS, size_t record, uint at) {
    const float power = INPUT(record, at);
    return 10.0f * log10(power < FLT_MIN ? FLT_MIN : power);
}
