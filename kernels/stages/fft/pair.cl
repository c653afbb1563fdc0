// Map: two real rows as one complex row, which halves the transforms. An odd row out is paired with zeros.
float2 NAME(PARAMETERS, size_t record, uint at) {
    const uint pairs = (ROWS + 1) / 2, row = at / LENGTH % pairs * 2;
    const uint first = (at / (LENGTH * pairs) * ROWS + row) * LENGTH + at % LENGTH;
    return (float2)(INPUT(record, first), row + 1 < ROWS ? INPUT(record, first + LENGTH) : 0.0f);
}
