// Map: the maps that follow an FFT, applied to bins that are already computed.
MAP(OUT) {
    const float2 BIN = OPERAND(record, row, column);
    return INPUT(record, row, column);
}
