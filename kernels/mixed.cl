#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

// NVIDIA's compiler cannot describe the arguments of a kernel that has none.
kernel void nothing(uint unused) {}

// Shifts each byte left by its position in the record, modulo 8.
kernel void shift_by_position(global const uchar *bytes, global uchar *shifted) {
    const size_t position = get_global_id(0), at = get_global_id(1) * get_global_size(0) + position;
    shifted[at] = bytes[at] << position % 8;
}

// The slope along each channel of each record, one-sided at the record's ends. `stride` is the values in a frame.
kernel void central_difference(global const SAMPLE *values, global float *slopes, uint stride) {
    const size_t position = get_global_id(0), at = get_global_id(1) * get_global_size(0) + position;
    const uint before = position >= stride, after = position + stride < get_global_size(0);
    const float rise = (float)values[at + after * stride] - (float)values[at - before * stride];
    slopes[at] = rise / SAMPLE_FULL_SCALE / max(before + after, 1u);
}
