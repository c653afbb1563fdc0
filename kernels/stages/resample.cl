// Map: linear interpolation along the last axis. A position beyond either end takes the value at that end.
OUT NAME(PARAMETERS, size_t record, uint at) {
    const float position = fmin(fmax(OPERAND(record, at % OPERAND_SIZE), 0.0f), (float)(LENGTH - 1));
    const uint row = at / POSITIONS * LENGTH, below = min((uint)position, (uint)(LENGTH - 1));
    const OUT low = INPUT(record, row + below), high = INPUT(record, row + min(below + 1, (uint)(LENGTH - 1)));
    return low + (high - low) * (position - (float)below);
}
