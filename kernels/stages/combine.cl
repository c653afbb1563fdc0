// Map: the difference from an operand, or the product with it. The operand repeats along the leading axes.
OUT NAME(PARAMETERS, size_t record, uint at) {
    const OUT value = AS_OUT(INPUT(record, at));
#if SUBTRACTS
    return value - OPERAND_AS_OUT(OPERAND(record, at % OPERAND_SIZE));
#elif OPERAND_IS_COMPLEX
    return times(value, OPERAND(record, at % OPERAND_SIZE));
#else
    return value * OPERAND(record, at % OPERAND_SIZE);
#endif
}
