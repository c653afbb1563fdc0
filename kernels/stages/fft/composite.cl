// A transform of OUTER × INNER points, in place. Once its loops are unrolled, the factors and the cases are constants.
INLINE void NAME(point *v) {
    const float cosines[OUTER * INNER] = {COSINES}, sines[OUTER * INNER] = {SINES};
    point inner[OUTER][INNER];
#pragma unroll
    for (uint a = 0; a < OUTER; a++) {
#pragma unroll
        for (uint b = 0; b < INNER; b++)
            inner[a][b] = v[a + b * OUTER];
        INNER_BUTTERFLY(inner[a]);
    }
#pragma unroll
    for (uint b = 0; b < INNER; b++) {
        point outer[OUTER];
#pragma unroll
        for (uint a = 0; a < OUTER; a++) {
            if (a * b == 0)
                outer[a] = inner[a][b];
            else if (4 * a * b == OUTER * INNER)
                outer[a] = quarter_turned(inner[a][b]);
            else
                outer[a] = turned(inner[a][b], (float2)(cosines[a * b], -sines[a * b]));
        }
        OUTER_BUTTERFLY(outer);
#pragma unroll
        for (uint a = 0; a < OUTER; a++)
            v[b + a * INNER] = outer[a];
    }
}
