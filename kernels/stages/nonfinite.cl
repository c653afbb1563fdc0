// Map: 1 for a value that is NaN or infinite, and otherwise 0.
MAP(float) { return !is_finite(AS_COMPLEX(INPUT(record, row, column))); }
