/* CUDA programs for watch_cuda.py: launches MODE [SECONDS]. The first modes print a rate, and the others a result. */

#include <dlfcn.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

__global__ void empty() {}
__global__ void count(int *total) { atomicAdd(total, 1); }

__global__ void spin(long length_ns)
{
    long start_ns, now_ns;
    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(start_ns));
    do
        asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now_ns));
    while (now_ns - start_ns < length_ns);
}

static double now_s()
{
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

template <class Launch> static void print_rate(double length_s, Launch launch)
{
    launch();
    cudaDeviceSynchronize();
    long launches = 0;
    double start_s = now_s();
    for (; now_s() - start_s < length_s; launches += 10)
        for (int at = 0; at < 10; at++)
            launch();
    cudaDeviceSynchronize();
    printf("%.1f %ld\n", launches / (now_s() - start_s), launches + 1);
}

/* An upload, two branches of `length` kernels, and a download. */
static cudaGraphExec_t new_graph(cudaStream_t stream, int *total, int length, long kernel_ns)
{
    int *host;
    cudaStream_t branch;
    cudaEvent_t event;
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    cudaMallocHost(&host, 1 << 20);
    cudaStreamCreate(&branch);
    cudaEventCreate(&event);
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    cudaMemcpyAsync(total + 1, host, 1 << 19, cudaMemcpyHostToDevice, stream);
    cudaEventRecord(event, stream);
    cudaStreamWaitEvent(branch, event);
    for (int at = 0; at < length; at++) {
        count<<<1, 1, 0, stream>>>(total);
        spin<<<1, 1, 0, branch>>>(kernel_ns);
    }
    cudaEventRecord(event, branch);
    cudaStreamWaitEvent(stream, event);
    cudaMemcpyAsync(host, total, 4, cudaMemcpyDeviceToHost, stream);
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&ready, graph, 0);
    return ready;
}

static void count_to(int launches, int *total, cudaStream_t stream)
{
    for (int at = 0; at < launches; at++)
        count<<<1, 1, 0, stream>>>(total);
    cudaStreamSynchronize(stream);
}

static void ignore(void *, int, int, const void *) {}

static void start_profiler()
{
    void *subscriber;
    auto subscribe = (int (*)(void **, void *, void *))dlsym(dlopen("libcupti.so.13", RTLD_NOW), "cuptiSubscribe");
    printf("subscribed with status %d\n", subscribe(&subscriber, (void *)ignore, nullptr));
}

static void fork_children()
{
    for (int child = 0; child < 10; child++) {
        int status;
        fflush(stdout);
        if (!fork()) {
            alarm(2);
            exit(7);
        }
        wait(&status);
        printf("%d ", status);
    }
}

int main(int argc, char **argv)
{
    std::string mode = argv[1];
    double length_s = argc > 2 ? atof(argv[2]) : 1;
    if (mode == "profiler-first")
        start_profiler();
    int *total, result;
    cudaStream_t stream;
    cudaMalloc(&total, 1 << 20);
    cudaMemset(total, 0, sizeof *total);
    cudaStreamCreate(&stream);

    if (mode == "empty") {
        print_rate(length_s, [&] { empty<<<1, 1, 0, stream>>>(); });
    } else if (mode == "100us") {
        print_rate(length_s, [&] { spin<<<1, 1, 0, stream>>>(100000); });
    } else if (mode == "100us-waited") {
        print_rate(length_s, [&] { spin<<<1, 1, 0, stream>>>(100000), cudaStreamSynchronize(stream); });
    } else if (mode == "copies") {
        int *host;
        cudaMallocHost(&host, 4096);
        print_rate(length_s, [&] {
            cudaMemcpyAsync(total, host, 4096, cudaMemcpyHostToDevice, stream);
            empty<<<1, 1, 0, stream>>>();
        });
    } else if (mode == "graphs" || mode == "slow-graphs") {
        cudaGraphExec_t graph = new_graph(stream, total, 4, mode == "graphs" ? 0 : 500000);
        print_rate(length_s, [&] { cudaGraphLaunch(graph, stream), cudaStreamSynchronize(stream); });
    } else {
        count_to(1000, total, stream);
        if (mode == "threads") {
            std::vector<std::thread> threads;
            for (int at = 0; at < 8; at++)
                threads.emplace_back(count_to, 20000, total, cudaStreamPerThread);
            for (auto &thread : threads)
                thread.join();
        }
        if (mode == "fork")
            fork_children();
        if (mode == "profiler-later")
            start_profiler();
        count_to(mode == "long" ? 400000 : 1000, total, stream);
        cudaMemcpy(&result, total, sizeof result, cudaMemcpyDeviceToHost);
        printf("%d\n", result);
        fflush(stdout);
        if (mode == "reset")
            cudaDeviceReset();
        if (mode == "unfinished")
            spin<<<1, 1, 0, stream>>>(300000000);
        if (mode == "_exit")
            _exit(3);
        if (mode == "killed")
            raise(SIGKILL);
    }
}
