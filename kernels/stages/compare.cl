// Map: 1 for a value from `low` to `high`, and otherwise 0.
MAP(float) {
    const float value = INPUT(record, row, column);
    return value >= low && value <= high;
}
