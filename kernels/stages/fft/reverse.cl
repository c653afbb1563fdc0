// Map: the first values of an inverse transform, which are those of the forward one in reverse.
MAP(float2) { return INPUT(record, row, column ? LENGTH - column : 0); }
