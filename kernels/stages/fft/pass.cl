// One pass of Stockham's FFT over rows of LENGTH points: it joins POINTS transforms of DONE points each into one.
// A row that fits in local memory needs a single pass. A work-group takes LINES lines of POINTS points, and its
// work-items go through them in whichever order makes their accesses to global memory consecutive.
kernel void NAME(PARAMETERS, global float2 *output) {
    local float2 points[LINES * PITCH];
    const size_t record = get_global_id(1);
    const uint each = LENGTH / POINTS, first = get_group_id(0) * LINES;
#if ITEMS > 1
#pragma unroll
#endif
    for (uint turn = 0; turn < TURNS; turn++) {
        const uint index = turn * ITEMS + get_local_id(0);
        const uint own = each > 1 ? index % LINES : index / POINTS, r = each > 1 ? index / LINES : index % POINTS;
        const uint line = first + own, j = line % each;
        if (index < LINES * POINTS) {
            float2 value = 0.0f;
            if (line < SIZE / POINTS)
                value = AS_OUT(INPUT(record, line / each * LENGTH + j + r * each));
#if DONE > 1
            value = times(value, pass_twiddles[r * DONE + j % DONE]);
#endif
            points[own * PITCH + PADDED(r)] = value;
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    STEPS(points, step_twiddles);
#if ITEMS > 1
#pragma unroll
#endif
    for (uint turn = 0; turn < TURNS; turn++) {
        const uint index = turn * ITEMS + get_local_id(0);
        const uint own = DONE > 1 ? index % LINES : index / POINTS, k = DONE > 1 ? index / LINES : index % POINTS;
        const uint line = first + own;
        if (index < LINES * POINTS && line < SIZE / POINTS)
            output[record * SIZE + (line / DONE * POINTS + k) * DONE + line % DONE] = points[own * PITCH + PADDED(k)];
    }
}
