// Map: the difference of two values that have residuals. With RESIDUAL it is the difference's own residual.
MAP(OUT) {
    const OUT a = INPUT(record, row, column), b = -OPERAND_AS_OUT(BROADCAST(record, row, column)), sum = a + b;
    const OUT small = SUM_ERROR(a, b, sum) + SMALL(record, row, column);
    const OUT nearest = isfinite(sum) ? sum + small : sum;
    return RESIDUAL ? (isfinite(nearest) ? SUM_ERROR(sum, small, nearest) : (OUT)(0.0f)) : nearest;
}
