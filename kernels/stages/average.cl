// A running average. One work-item takes one value through all the records of the chain, in order.
kernel void NAME(PARAMETERS, global OUT *output) {
    const uint at = get_global_id(0);
    if (at >= SIZE)
        return;
    OUT mean = state[at];
    for (size_t record = 0; record < records; record++) {
        const uint weight = min(records_before + record + 1, (ulong)count);
        const OUT value = INPUT(record, at);
        mean = weight == 1 ? value : mean + (value - mean) / (float)weight;
        output[record * SIZE + at] = mean;
    }
    state[at] = mean;
}
