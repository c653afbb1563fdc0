// Map: the summed power of pairs of real rows, from that of their shared transforms.
MAP(float) {
    const uint k = column;
    return FOLDED(k, INPUT(record, row, k), INPUT(record, row, k ? LENGTH - k : 0));
}
