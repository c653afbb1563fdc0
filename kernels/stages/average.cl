// A running average. One work-item takes one value through all the records of the chain, in order.
// The state holds the means, then their residuals, and then, if the input may not be finite, how many each has seen.
KERNEL(PARAMETERS, global OUT *output) {
    if (!IS_INSIDE(0))
        return;
    const size_t at = PLACE(0);
    // A short average is exact enough without its residuals, and saves their traffic. They may then be stale.
    const bool is_long = span > 16;
    OUT mean = state[at], residual = is_long ? state[SIZE + at] : (OUT)(0.0f);
    residual = fabs(residual) <= fabs(mean) * FLT_EPSILON ? residual : (OUT)(0.0f);
#if COUNTS
    global uint *counts = (global uint *)(state + 2 * (size_t)SIZE);
    uint seen = counts[at];
#else
    uint seen = min(records_before, (ulong)MAX_SPAN);
#endif
    for (size_t record = 0; record < records; record++) {
        const OUT value = INPUT(record, ROW(0), COLUMN(0));
        if (is_finite(AS_COMPLEX(value))) {
            seen = min(seen + 1, (uint)MAX_SPAN);
            const float weight = min(seen, span);
            // Halves, since the difference of two finite values can overflow.
            const OUT step = (0.5f * value - 0.5f * mean - 0.5f * residual) * (2.0f / weight) + residual;
            const OUT sum = mean + step;
            residual = is_long && weight > 1.0f ? SUM_ERROR(mean, step, sum) : (OUT)(0.0f);
            mean = weight > 1.0f ? sum : value;
        }
        output[record * SIZE + at] = seen ? mean : (OUT)(NAN);
    }
    state[at] = mean;
    if (is_long)
        state[SIZE + at] = residual;
#if COUNTS
    counts[at] = seen;
#endif
}
