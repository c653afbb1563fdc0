// Unpacks uploaded pixels to 16 bits. A work-item takes the GROUP_BYTES bytes that hold one vector of PIXELS.
KERNEL(PARAMETERS, global PIXELS *output) {
    if (IS_INSIDE(0)) {
        const size_t group = get_global_id(1) * (size_t)SIZE + PLACE(0);
        global const uchar *bytes = packed + group * GROUP_BYTES;
        output[group] = (PIXELS)(UNPACKED);
    }
}
