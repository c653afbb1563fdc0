// The doctor's kernels. They are built after spin.cl.

kernel void spin(global uint *never, ulong turns) {
    if (spun(1 + get_global_id(0), turns) == 0)
        *never = 0;
}
