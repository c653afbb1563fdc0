// Map: the true values of an input that is scaled by a power of two for each channel.
MAP(OUT) { return ldexp(INPUT(record, row, column), SHIFT(record, row)); }
