// Stores each channel's samples together. A work-group takes a tile of FRAMES frames of WIDTH channels.
KERNEL(PARAMETERS, global SAMPLE *output) {
    local SAMPLE tile[WIDTH * PITCH];
    const size_t start = get_global_id(1) * (size_t)(CHANNELS * ALL_FRAMES);
    const uint across = (CHANNELS + WIDTH - 1) / WIDTH;
    const uint first_channel = get_group_id(0) % across * WIDTH, first_frame = get_group_id(0) / across * FRAMES;
    SAMPLE held[TURNS];
#pragma unroll
    for (uint turn = 0; turn < TURNS; turn++) {
        const uint index = turn * ITEMS + get_local_id(0);
        const uint frame = min(first_frame + index / WIDTH, (uint)(ALL_FRAMES - 1));
        held[turn] = samples[start + frame * CHANNELS + min(first_channel + index % WIDTH, (uint)(CHANNELS - 1))];
    }
#pragma unroll
    for (uint turn = 0; turn < TURNS; turn++) {
        const uint index = turn * ITEMS + get_local_id(0);
        if (index < WIDTH * FRAMES)
            tile[index % WIDTH * PITCH + index / WIDTH] = held[turn];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
    for (uint turn = 0; turn < TURNS; turn++) {
        const uint index = turn * ITEMS + get_local_id(0);
        const uint channel = first_channel + index / FRAMES, frame = first_frame + index % FRAMES;
        if (index < WIDTH * FRAMES && channel < CHANNELS && frame < ALL_FRAMES)
            output[start + channel * ALL_FRAMES + frame] = tile[index / FRAMES * PITCH + index % FRAMES];
    }
}
