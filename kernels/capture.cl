// Adds rows of `size` values to `parts` running sums, and leaves out those that are not finite.
// It is built after the ready stages' common.cl, wide.cl and totals.cl.

kernel void capture(global const VALUE *values, global mean_total *totals, ulong rows, uint size, uint parts) {
    const size_t at = get_global_id(0);
    if (at >= (size_t)size * parts)
        return;
    mean_total total = totals[at];
    for (ulong row = at / size; row < rows; row += parts) {
        const float2 value = SPLIT(values[row * size + at % size]);
        total = mean_added(mean_added(total, mean_of_one(value.x)), (mean_part)(value.y, 0.0f));
    }
    totals[at] = total;
}
