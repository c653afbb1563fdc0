// Welch's method in one kernel, for short FFTs of a power of two, so that a small record needs only one launch.
// One work-group transforms every `parts`-th segment of one channel of one record, and adds up their power.

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define HALF (POINTS / 2)
#define BITS (31 - clz((uint)POINTS))

float scaled(SAMPLE value) { return ((float)value - SAMPLE_ZERO) * (1.0f / SAMPLE_FULL_SCALE); }

uint reversed(uint index) {
    index = (index & 0x55555555u) << 1 | (index >> 1 & 0x55555555u);
    index = (index & 0x33333333u) << 2 | (index >> 2 & 0x33333333u);
    index = (index & 0x0F0F0F0Fu) << 4 | (index >> 4 & 0x0F0F0F0Fu);
    index = (index & 0x00FF00FFu) << 8 | (index >> 8 & 0x00FF00FFu);
    return rotate(index, 16u) >> (32 - BITS);
}

kernel void periodograms(global const SAMPLE *samples, global float *shares, global float *spectra, uint frames,
                         uint channels, uint parts, float gain_db) {
    const uint item = get_local_id(0), items = get_local_size(0);
    const size_t group = get_group_id(0), row = group / parts;
    const uint segments = frames / POINTS;
    const float gain = gain_db == 0.0f ? 1.0f : pow(10.0f, gain_db / 20.0f);
    local float2 points[POINTS], twiddles[HALF];
    global float *power = (parts > 1 ? shares : spectra) + group * BINS;
    samples += (row / channels * frames * channels + row % channels) * COMPONENTS;

    for (uint k = item; k < HALF; k += items)
        twiddles[k] = (float2)(cospi((float)k / HALF), -sinpi((float)k / HALF));
    for (uint k = item; k < BINS; k += items)
        power[k] = 0.0f;

    for (uint segment = group % parts; segment < segments; segment += parts) {
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint n = item; n < POINTS; n += items) {
            const size_t at = ((size_t)segment * POINTS + n) * channels * COMPONENTS;
            const float cosine = n < HALF ? twiddles[n].x : -twiddles[n - HALF].x;
            const float2 sample = (float2)(scaled(samples[at]), COMPONENTS == 2 ? scaled(samples[at + 1]) : 0.0f);
            // The Hann window over its own sum, which is HALF.
            points[n] = sample * gain * ((0.5f - 0.5f * cosine) / HALF);
        }
        // Decimation in frequency: the bins come out in bit-reversed order.
        for (uint pass = 0; pass < BITS; pass++) {
            barrier(CLK_LOCAL_MEM_FENCE);
            const uint reach = HALF >> pass;
            for (uint pair = item; pair < HALF; pair += items) {
                const uint offset = pair & (reach - 1), low = 2 * pair - offset;
                const float2 a = points[low], b = points[low + reach], d = a - b, w = twiddles[offset << pass];
                points[low] = a + b;
                points[low + reach] = (float2)(d.x * w.x - d.y * w.y, d.x * w.y + d.y * w.x);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint k = item; k < BINS; k += items) {
            const float2 bin = points[reversed(k)];
            const float sides = COMPONENTS == 1 && k != 0 && k != HALF ? 2.0f : 1.0f;
            power[k] += (bin.x * bin.x + bin.y * bin.y) * (sides / segments);
        }
    }
}

kernel void add_shares(global const float *shares, global float *spectra, uint parts) {
    const size_t bin = get_global_id(0), row = get_global_id(1);
    float sum = 0.0f;
    for (uint part = 0; part < parts; part++)
        sum += shares[(row * parts + part) * BINS + bin];
    spectra[row * BINS + bin] = sum;
}
