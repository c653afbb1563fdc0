kernel void busy(global const uchar *data, global uint *state, ulong turns) { *state = spun(data[0] + 1u, turns); }
