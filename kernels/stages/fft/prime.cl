// A transform of an odd number of points, in place. Points r and RADIX - r have conjugate factors, and so do bins.
INLINE void NAME(point *v) {
    const float cosines[RADIX] = {COSINES}, sines[RADIX] = {SINES};
    point sums[RADIX / 2 + 1], differences[RADIX / 2 + 1];
    const point first = v[0];
#pragma unroll
    for (uint r = 1; r <= RADIX / 2; r++) {
        sums[r] = v[r] + v[RADIX - r];
        differences[r] = v[r] - v[RADIX - r];
        v[0] += sums[r];
    }
#pragma unroll
    for (uint k = 1; k <= RADIX / 2; k++) {
        point even = mad(sums[1], (point)(cosines[k]), first), odd = differences[1] * sines[k];
#pragma unroll
        for (uint r = 2; r <= RADIX / 2; r++) {
            even = mad(sums[r], (point)(cosines[r * k % RADIX]), even);
            odd = mad(differences[r], (point)(sines[r * k % RADIX]), odd);
        }
        v[k] = even + quarter_turned(odd);
        v[RADIX - k] = even - quarter_turned(odd);
    }
}
