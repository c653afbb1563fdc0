// The doctor's test of device-side enqueue, in OpenCL C 2.0.

kernel void parent(global int *counts, int items) {
    counts[1] = enqueue_kernel(get_default_queue(), CLK_ENQUEUE_FLAGS_WAIT_KERNEL, ndrange_1D(items),
                               ^{ atomic_inc(counts); });
}
