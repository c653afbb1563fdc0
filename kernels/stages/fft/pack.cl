// Map: two real samples as one complex one, which halves the transform.
MAP(float2) { return (float2)(INPUT(record, row, 2 * column), INPUT(record, row, 2 * column + 1)); }
