// Map: the difference from an operand, or the product with it.
MAP(OUT) {
    const OUT value = AS_OUT(INPUT(record, row, column));
#if SUBTRACTS
    return value - OPERAND_AS_OUT(BROADCAST(record, row, column));
#elif OPERAND_IS_COMPLEX
    return times(value, BROADCAST(record, row, column));
#else
    return value * BROADCAST(record, row, column);
#endif
}
