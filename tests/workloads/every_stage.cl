kernel void twice(global const float *values, global float *doubled) {
    doubled[get_global_id(0)] = 2 * values[get_global_id(0)];
}

kernel void hold(global const float *values, global float *highest, global float *peaks, uint records) {
    const size_t at = get_global_id(0), size = get_global_size(0);
    for (uint record = 0; record < records; record++)
        peaks[record * size + at] = highest[at] = fmax(highest[at], values[record * size + at]);
}
