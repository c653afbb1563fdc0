// Adds up every PARTS-th of ROWS rows. The order depends on the shape alone, so a sum is the same under any batch.
kernel void NAME(PARAMETERS, global OUT *output) {
    const size_t record = get_global_id(1);
    const uint at = get_global_id(0), column = at % COLUMNS, plane = at / (COLUMNS * PARTS);
    if (at >= SIZE)
        return;
    OUT sum = 0;
    for (uint row = at / COLUMNS % PARTS; row < ROWS; row += PARTS)
        sum += INPUT(record, (plane * ROWS + row) * COLUMNS + column);
    output[record * SIZE + at] = sum / DIVISOR;
}
