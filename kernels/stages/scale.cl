// Map: the product with a number. With RESIDUAL it is the product's residual, and the operand is the input's.
MAP(OUT) {
    const OUT value = INPUT(record, row, column);
#if RESIDUAL
    const OUT residual = fma(value, (OUT)(scale), -(value * scale)) + value * scale_residual;
    return isfinite(residual) ? residual + OPERAND(record, row, column) * scale : (OUT)(0.0f);
#else
    return value * scale;
#endif
}
