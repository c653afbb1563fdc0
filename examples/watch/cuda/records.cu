/* Uploads, filters and downloads records on two streams, so that one's upload overlaps the other's kernel.
   Each option plants one fault: --pageable, --synchronise, --allocate or --default-stream.

   nvcc -O2 records.cu -o records && qmon watch -- ./records --pageable */

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#define CHECK(call)                                                        \
    if (cudaError_t status = call) {                                       \
        fprintf(stderr, "%s: %s\n", #call, cudaGetErrorString(status));    \
        exit(1);                                                           \
    }

constexpr size_t SAMPLES = 8 << 20, BYTES = SAMPLES * sizeof(float), RESULT_BYTES = 4096;

__global__ void filter(float *samples)
{
    float *sample = samples + blockIdx.x * blockDim.x + threadIdx.x, value = *sample;
    for (int pass = 0; pass < 2000; pass++)
        value = 0.999f * value + 1;
    *sample = value;
}

static char **find(char **arguments, const char *option)
{
    while (*arguments && strcmp(*arguments, option))
        arguments++;
    return *arguments ? arguments : nullptr;
}

static double now_s()
{
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

struct Slot {
    float *samples, *result, *on_device;
    cudaStream_t stream;
    cudaEvent_t done;
};

static Slot new_slot(char **argv)
{
    Slot slot = {};
    if (find(argv, "--pageable"))
        slot.samples = (float *)malloc(BYTES);
    else
        CHECK(cudaMallocHost(&slot.samples, BYTES));
    memset(slot.samples, 1, BYTES);
    CHECK(cudaMallocHost(&slot.result, RESULT_BYTES));
    if (!find(argv, "--allocate"))
        CHECK(cudaMalloc(&slot.on_device, BYTES));
    if (!find(argv, "--default-stream"))
        CHECK(cudaStreamCreate(&slot.stream));
    CHECK(cudaEventCreateWithFlags(&slot.done, cudaEventDisableTiming));
    return slot;
}

__noinline__ void process(Slot &slot, bool allocates, bool synchronises)
{
    CHECK(cudaEventSynchronize(slot.done));
    if (allocates)
        CHECK(cudaMalloc(&slot.on_device, BYTES));
    CHECK(cudaMemcpyAsync(slot.on_device, slot.samples, BYTES, cudaMemcpyHostToDevice, slot.stream));
    filter<<<SAMPLES / 256, 256, 0, slot.stream>>>(slot.on_device);
    CHECK(cudaMemcpyAsync(slot.result, slot.on_device, RESULT_BYTES, cudaMemcpyDeviceToHost, slot.stream));
    CHECK(cudaEventRecord(slot.done, slot.stream));
    if (synchronises)
        CHECK(cudaStreamSynchronize(slot.stream));
    if (allocates)
        CHECK(cudaFree(slot.on_device));
}

int main(int, char **argv)
{
    char **seconds = find(argv, "--seconds");
    double length_s = seconds && seconds[1] ? atof(seconds[1]) : 5;
    Slot slots[2] = {new_slot(argv), new_slot(argv)};
    bool allocates = find(argv, "--allocate"), synchronises = find(argv, "--synchronise");
    process(slots[0], allocates, true);
    if (find(argv, "--prompt")) {
        puts("Press Enter to start.");
        fflush(stdout);
        getchar();
    }
    long records = 0;
    double start_s = now_s();
    while (now_s() - start_s < length_s)
        process(slots[records++ % 2], allocates, synchronises);
    CHECK(cudaDeviceSynchronize());
    printf("%.1f records/s\n", records / (now_s() - start_s));
    fflush(stdout);
    if (find(argv, "--prompt"))
        getchar();
}
