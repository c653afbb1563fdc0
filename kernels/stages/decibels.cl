// Map: a power in dB. Zero gives the level of the smallest float, and NaN stays NaN.
MAP(float) {
    const float power = INPUT(record, row, column);
    return 3.01029996f * native_log2(power < FLT_MIN ? FLT_MIN : power);
}
