"""The peers of kernel_times.py: PyTorch, and cuFFT between hand-written kernels in CuPy, each as a CUDA graph.

Each function returns the microseconds for one record and the result. A graph takes COPIES copies of the record in
turn, so that the input is not in the cache.
"""

import cupy as cp
import numpy as np
import torch

COPIES = 8
_REPLAYS = 7

# Real segments go through cuFFT in pairs and in place, which is faster than its real transform and fits the cache.
_WELCH = """
#define ROWS (REAL ? (SEGMENTS + 1) / 2 : SEGMENTS)
#define PER_VECTOR (REAL ? 8 : 4)
#define BINS (REAL ? N / 2 + 1 : N)
struct __align__(16) Samples { short v[8]; };

extern "C" __global__ void load(const Samples *in, const float *window, float2 *points, float *power) {
    const unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
    for (unsigned bin = at; bin < CHANNELS * BINS; bin += gridDim.x * blockDim.x)
        power[bin] = 0.0f;
#if CHANNELS == 1
    if (at >= ROWS * (N / 2))
        return;
    const unsigned row = at / (N / 2), n = at % (N / 2);
    const float2 w = ((const float2 *)window)[n];
#if REAL
    const short2 *first = (const short2 *)in + row * N + n;
    const short2 a = first[0], b = 2 * row + 1 < SEGMENTS ? first[N / 2] : make_short2(0, 0);
    ((float4 *)points)[at] = make_float4(a.x * w.x, b.x * w.x, a.y * w.y, b.y * w.y);
#else
    const short4 a = ((const short4 *)in)[at];
    ((float4 *)points)[at] = make_float4(a.x * w.x, a.y * w.x, a.z * w.y, a.w * w.y);
#endif
#else
    if (at >= ROWS * N)
        return;
    const unsigned row = at / N, n = at % N, vectors = CHANNELS / PER_VECTOR;
    const float w = window[n];
#pragma unroll
    for (unsigned vector = 0; vector < vectors; vector++) {
        const Samples a = in[((REAL ? 2 * row : row) * N + n) * vectors + vector];
        const Samples b = REAL && 2 * row + 1 < SEGMENTS ? in[((2 * row + 1) * N + n) * vectors + vector] : Samples{};
#pragma unroll
        for (unsigned k = 0; k < PER_VECTOR; k++)
            points[(vector * PER_VECTOR + k) * ROWS * N + at] =
                REAL ? make_float2(a.v[k] * w, b.v[k] * w) : make_float2(a.v[2 * k % 8] * w, a.v[(2 * k + 1) % 8] * w);
    }
#endif
}

extern "C" __global__ void add(const float2 *bins, float *power) {
    const unsigned k = blockIdx.x * blockDim.x + threadIdx.x;
    if (k >= N)
        return;
    float sum = 0.0f;
#pragma unroll 8
    for (unsigned row = blockIdx.y; row < ROWS; row += PARTS) {
        const float2 bin = bins[(blockIdx.z * ROWS + row) * N + k];
        sum += bin.x * bin.x + bin.y * bin.y;
    }
    atomicAdd(power + blockIdx.z * BINS + (REAL ? min(k, N - k) : k), sum * (1.0f / SEGMENTS));
}
"""

_OCT = """
extern "C" __global__ void load(const ushort2 *in, const float2 *background, const float *positions,
                                const float2 *weights, float2 *points) {
    __shared__ float2 pairs[N / 2];
    for (unsigned n = threadIdx.x; n < N / 2; n += blockDim.x) {
        const ushort2 raw = in[blockIdx.x * (N / 2) + n];
        pairs[n] = make_float2(raw.x - background[n].x, raw.y - background[n].y);
    }
    __syncthreads();
    const float *line = (const float *)pairs;
    for (unsigned n = threadIdx.x; n < N; n += blockDim.x) {
        const int below = min((int)positions[n], N - 2);
        const float value = line[below] + (line[below + 1] - line[below]) * (positions[n] - below);
        points[blockIdx.x * N + n] = make_float2(value * weights[n].x, value * weights[n].y);
    }
}

extern "C" __global__ void decibels(const float4 *bins, float2 *image) {
    for (unsigned k = threadIdx.x; k < N / 4; k += blockDim.x) {
        const float4 v = bins[blockIdx.x * (N / 2) + k];
        image[blockIdx.x * (N / 4) + k] =
            make_float2(10 * __log10f(v.x * v.x + v.y * v.y), 10 * __log10f(v.z * v.z + v.w * v.w));
    }
}
"""


def _hann(points):
    return np.hanning(points + 1)[:-1]


def _module(code, **defines):
    return cp.RawModule(code=code, options=tuple(f"-D{name}={value}" for name, value in defines.items()))


def _cupy_time(work, record):
    copies = [cp.asarray(record) for _ in range(COPIES)]
    cp.cuda.Device().synchronize()
    with cp.cuda.Stream(non_blocking=True) as stream:
        work(copies[0])
        stream.begin_capture()
        for copy in copies * 4:
            work(copy)
        graph = stream.end_capture()
        marks = [cp.cuda.Event() for _ in range(_REPLAYS + 1)]
        for mark in marks:
            graph.launch(stream)
            mark.record(stream)
        stream.synchronize()
    return np.median(list(map(cp.cuda.get_elapsed_time, marks, marks[1:]))) * 1000 / (4 * COPIES)


def _torch_time(work, record):
    copies = [torch.from_numpy(record).cuda() for _ in range(COPIES)]
    work(copies[0])
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for copy in copies:
            result = work(copy)
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(_REPLAYS + 1)]
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    return np.median(list(map(torch.cuda.Event.elapsed_time, marks, marks[1:]))) * 1000 / COPIES, result.cpu().numpy()


def cupy_spectrum(record, points):
    """`record` is frames by channels by components, of int16."""
    frames, channels, components = record.shape
    segments = frames // points
    is_real = components == 1
    rows = (segments + 1) // 2 if is_real else segments
    blocks = -(-points // 256)
    window = cp.asarray(_hann(points) / _hann(points).sum() / 32768, np.float32)
    bins = cp.empty(channels * rows * points, np.complex64)
    power = cp.empty((channels, points // 2 + 1 if is_real else points), np.float32)
    plan = cp.cuda.cufft.Plan1d(points, cp.cuda.cufft.CUFFT_C2C, channels * rows)
    parts = max(1, min(rows, 528 // (blocks * channels)))
    module = _module(_WELCH, N=points, CHANNELS=channels, SEGMENTS=segments, REAL=int(is_real), PARTS=parts)
    load = module.get_function("load")
    add = module.get_function("add")
    items = rows * points // (2 if channels == 1 else 1)

    def work(samples):
        load((-(-items // 256),), (256,), (samples, window, bins, power))
        plan.fft(bins, bins, cp.cuda.cufft.CUFFT_FORWARD)
        add((blocks, parts, channels), (256,), (bins, power))

    return _cupy_time(work, record), power.get()


def torch_spectrum(record, points):
    frames, channels, components = record.shape
    window = torch.tensor(_hann(points) / _hann(points).sum() / 32768, dtype=torch.float32).cuda()
    sides = torch.tensor(np.r_[1, [2] * (points // 2 - 1), 1], dtype=torch.float32).cuda()

    def work(samples):
        segments = samples[: frames // points * points].view(-1, points, channels, components).permute(2, 0, 1, 3)
        weighted = segments * window[:, None]
        bins = torch.fft.rfft(weighted[..., 0]) if components == 1 else torch.fft.fft(torch.view_as_complex(weighted))
        power = torch.view_as_real(bins).square().mean(1).sum(-1)
        return power * sides if components == 1 else power

    return _torch_time(work, record)


def cupy_oct(record, background, resample, phase):
    rows, points = record.shape
    tables = [cp.asarray(background, np.float32), cp.asarray(resample, np.float32)]
    tables.append(cp.asarray(_hann(points) * np.exp(1j * phase), np.complex64))
    bins = cp.empty(rows * points, np.complex64)
    image = cp.empty((rows, points // 2), np.float32)
    plan = cp.cuda.cufft.Plan1d(points, cp.cuda.cufft.CUFFT_C2C, rows)
    module = _module(_OCT, N=points)
    load = module.get_function("load")
    decibels = module.get_function("decibels")

    def work(samples):
        load((rows,), (256,), (samples, *tables, bins))
        plan.fft(bins, bins, cp.cuda.cufft.CUFFT_FORWARD)
        decibels((rows,), (128,), (bins, image))

    return _cupy_time(work, record), image.get()


def torch_oct(record, background, resample, phase):
    points = record.shape[1]
    below = np.minimum(resample.astype(int), points - 2)
    fraction = torch.tensor(resample - below, dtype=torch.float32).cuda()
    below = torch.tensor(below).cuda()
    above = below + 1
    background = torch.tensor(background, dtype=torch.float32).cuda()
    weights = torch.tensor(_hann(points) * np.exp(1j * phase), dtype=torch.complex64).cuda()

    def work(samples):
        lines = samples - background
        bins = torch.fft.fft(torch.lerp(lines[:, below], lines[:, above], fraction) * weights)
        return 20 * bins[:, : points // 2].abs().log10()

    return _torch_time(work, record.view(np.int16))
