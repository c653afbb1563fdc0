// An FIR filter along the last axis, evaluated at every DECIMATION-th sample, in polyphase form.
// A work-group stages the samples of PHASES phases in local memory. Each work-item then holds a run of one phase in
// registers, and takes HELD neighbouring outputs through SLICE of that phase's taps at a time.
// `history` is a ring of each row's last TAPS samples before this chain, with the oldest at `oldest`.
KERNEL(PARAMETERS, global OUT *output) {
    local OUT tile[(OUTPUTS + SLICE - 1) * PHASES];
    const uint tiles = (OUT_LENGTH + OUTPUTS - 1) / OUTPUTS, staged = (OUTPUTS + SLICE - 1) * PHASES;
    const size_t record = get_global_id(1);
    const uint item = get_local_id(0), row = get_group_id(0) / tiles, first = get_group_id(0) % tiles * OUTPUTS;
    const uint lane = item % PHASES, own = item / PHASES * HELD * PHASES + lane;
    OUT sums[HELD];
    UNROLL
    for (uint k = 0; k < HELD; k++)
        sums[k] = 0.0f;
    for (uint phase = 0; phase < DECIMATION && phase < TAPS; phase += PHASES) {
        for (uint depth = 0; depth * DECIMATION + phase < TAPS; depth += SLICE) {
            // The tile's rows are DECIMATION samples apart, and the last lane of each has the lowest phase.
            const long start = ((long)first - depth - (SLICE - 1)) * DECIMATION - phase - (PHASES - 1);
            const uint turns = (staged + ITEMS - 1) / ITEMS;
            const long own_start = start + item / PHASES * DECIMATION + lane, stride = ITEMS / PHASES * DECIMATION;
            barrier(CLK_LOCAL_MEM_FENCE);
            if (start >= 0 && start + turns * stride + PHASES <= LENGTH) {
                UNROLL
                for (uint turn = 0; turn < turns; turn++) {
                    const OUT value = INPUT(record, row, own_start + turn * stride);
                    if (turn * ITEMS + item < staged)
                        tile[turn * ITEMS + item] = value;
                }
            } else {
                const uint oldest = records_before % TAPS * (LENGTH % TAPS) % TAPS;
                UNROLL
                for (uint turn = 0; turn < turns; turn++) {
                    const int column = clamp(own_start + turn * stride, (long)-TAPS, (long)(LENGTH - 1));
                    const uint back = column < 0 ? (uint)(LENGTH - 1 - column) / LENGTH : 0;
                    OUT value = INPUT(back <= record ? record - back : record, row, (uint)(column + back * LENGTH));
                    if (back > record) {
                        const uint place = (uint)(oldest + TAPS + column + (uint)record * LENGTH) % TAPS;
                        value = after_gap ? (OUT)(0.0f) : history[row * TAPS + place];
                    }
                    if (turn * ITEMS + item < staged)
                        tile[turn * ITEMS + item] = value;
                }
            }
            barrier(CLK_LOCAL_MEM_FENCE);
            OUT run[HELD + SLICE - 1];
            UNROLL
            for (uint k = 0; k < HELD + SLICE - 1; k++)
                run[k] = tile[own + k * PHASES];
            const uint own_phase = phase + PHASES - 1 - lane;
            UNROLL
            for (uint step = 0; step < SLICE; step++) {
                const uint tap = (depth + step) * DECIMATION + own_phase;
                if (tap < TAPS && (DECIMATION % PHASES == 0 || own_phase < DECIMATION)) {
                    const OUT weight = (OUT)(OPERAND(0, 0, tap));
                    UNROLL
                    for (uint k = 0; k < HELD; k++)
                        sums[k] = mad(run[k + SLICE - 1 - step], weight, sums[k]);
                }
            }
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL
    for (uint k = 0; k < HELD; k++)
        tile[own + k * PHASES] = sums[k];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint at = item; at < OUTPUTS && first + at < OUT_LENGTH; at += ITEMS) {
        OUT sum = 0.0f;
        UNROLL
        for (uint other = 0; other < PHASES; other++)
            sum += tile[at * PHASES + (PHASES & (PHASES - 1) ? other : other ^ at % PHASES)];  // spread over the banks
        output[record * SIZE + row * OUT_LENGTH + first + at] = sum;
    }
}
