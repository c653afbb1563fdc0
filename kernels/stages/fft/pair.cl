// Map: two of each ROWS real rows as one complex row, which halves the transforms. An odd one out gets zeros.
MAP(float2) {
    const uint pairs = (ROWS + 1) / 2, first = row / pairs * ROWS + row % pairs * 2;
    const bool has_second = ROWS % 2 == 0 || row % pairs + 1 < pairs;
    const float second = INPUT(record, first + has_second, column);
    return (float2)(INPUT(record, first, column), has_second ? second : 0.0f);
}
