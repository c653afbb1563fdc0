// Transforms of 2, 4 and 8 points, in place.

// A gap after every 16 points spreads the steps' strided accesses over the banks of local memory.
#define PADDED(index) ((index) + ((index) >> 4))

void transform_2(float2 *v) {
    const float2 difference = v[0] - v[1];
    v[0] += v[1];
    v[1] = difference;
}

void transform_4(float2 *v) {
    const float2 a = v[0] + v[2], b = v[0] - v[2], c = v[1] + v[3], d = times_minus_i(v[1] - v[3]);
    v[0] = a + c;
    v[1] = b + d;
    v[2] = a - c;
    v[3] = b - d;
}

void transform_8(float2 *v) {
    float2 even[4] = {v[0], v[2], v[4], v[6]}, odd[4] = {v[1], v[3], v[5], v[7]};
    transform_4(even);
    transform_4(odd);
    odd[1] = (odd[1] + times_minus_i(odd[1])) * M_SQRT1_2_F;
    odd[2] = times_minus_i(odd[2]);
    odd[3] = (times_minus_i(odd[3]) - odd[3]) * M_SQRT1_2_F;
#pragma unroll
    for (uint k = 0; k < 4; k++) {
        v[k] = even[k] + odd[k];
        v[k + 4] = even[k] - odd[k];
    }
}
