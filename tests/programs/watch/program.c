/* Programs that a layer could break, chosen by the first argument. They use no kernel, so any driver runs them. */

#define _DEFAULT_SOURCE
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <CL/cl_gl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef _WIN32
#include <process.h>
#include <windows.h>
#else
#include <sys/wait.h>
#endif

#define MUST(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), _exit(99)))

static cl_device_id devices[2];
static cl_uint device_count;
static cl_context context;

static cl_command_queue new_queue(int device) { return clCreateCommandQueue(context, devices[device], 0, NULL); }
static cl_mem new_buffer(void) { return clCreateBuffer(context, 0, 4096, NULL, NULL); }

static void round_trips(cl_command_queue queue, int count)
{
    cl_mem buffer = new_buffer();
    for (int turn = 0, back = -1; turn < count; turn++) {
        cl_event event;
        MUST(!clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, sizeof turn, &turn, 0, NULL, &event));
        cl_event written = event;
        MUST(!clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof back, &back, 1, &written, &event));
        MUST(back == turn && event != written && !clReleaseEvent(event) && !clReleaseEvent(written));
    }
}

static void *on_thread(void *number)
{
    cl_command_queue queue = new_queue((size_t)number % device_count);
    round_trips(queue, 50);
    return queue;
}

static void print_what_a_program_can_ask(void)
{
    cl_queue_properties unordered[] = {CL_QUEUE_PROPERTIES, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 0};
    cl_queue_properties profiled[] = {CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE, 0}, bad[] = {77, 1, 0};
    cl_queue_properties *lists[] = {NULL, unordered, profiled, bad};
    for (int at = 0; at < 4; at++) {
        cl_int status, pattern = 0;
        cl_ulong flags, listed[8] = {0}, time;
        size_t size = 0;
        cl_event event;
        cl_command_queue queue = clCreateCommandQueueWithProperties(context, devices[0], lists[at], &status);
        printf("%d\n", status);
        if (!queue)
            continue;
        MUST(!clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof flags, &flags, NULL));
        status = clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES_ARRAY, sizeof listed, listed, &size);
        MUST(!clEnqueueFillBuffer(queue, new_buffer(), &pattern, 4, 0, 4096, 0, NULL, &event) && !clFinish(queue));
        printf("%d %d %d %d %d ", (int)flags, status, (int)size, (int)listed[1],
               clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof time, &time, NULL));
        printf("%d %d\n", clEnqueueReadBuffer(queue, NULL, CL_TRUE, 0, 4, &pattern, 0, NULL, &event),
               clEnqueueReadBuffer(queue, new_buffer(), CL_TRUE, 0, 4, &pattern, 3, NULL, NULL));
    }
}

int main(int argc, char **argv)
{
#ifdef _WIN32
    HKEY machine; /* see `layer_in_registry` in conftest.py */
    if (getenv("MACHINE_KEY") && !RegOpenKeyA(HKEY_CURRENT_USER, getenv("MACHINE_KEY"), &machine))
        RegOverridePredefKey(HKEY_LOCAL_MACHINE, machine);
#endif
    cl_platform_id platform;
    MUST(argc > 1 && !clGetPlatformIDs(1, &platform, NULL));
    if (!strcmp(argv[1], "no-device"))
        return clGetDeviceIDs(platform, CL_DEVICE_TYPE_ACCELERATOR, 1, devices, NULL) != CL_SUCCESS;
    MUST(!clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 2, devices, &device_count));
    device_count = device_count > 2 ? 2 : device_count;
    context = clCreateContext(NULL, device_count, devices, NULL, NULL, NULL);
    const char *mode = argv[1];
    if (!strcmp(mode, "no-queue"))
        return usleep(300000);
    cl_command_queue queue = new_queue(0);
    static int zero;

    if (!strcmp(mode, "queries")) {
        print_what_a_program_can_ask();
    } else if (!strcmp(mode, "threads")) {
        pthread_t threads[4];
        for (size_t at = 0; at < 4; at++)
            pthread_create(&threads[at], NULL, on_thread, (void *)at);
        for (size_t at = 0; at < 4; at++)
            pthread_join(threads[at], NULL);
        printf("%u\n", device_count);
    } else if (!strcmp(mode, "children")) {
        round_trips(queue, 10);
#ifdef _WIN32
        MUST(!_spawnl(_P_WAIT, argv[0], "program", "plain", NULL));
#else
        for (int child = 0, status; child < 2; child++) {
            if (!fork())
                exit(child ? execl(argv[0], argv[0], "plain", NULL) : 0);
            MUST(wait(&status) > 0 && status == 0);
        }
#endif
        round_trips(queue, 10);
    } else if (!strcmp(mode, "gates")) {
        cl_event gates[] = {clCreateUserEvent(context, NULL), clCreateUserEvent(context, NULL)};
        MUST(!clEnqueueWriteBuffer(queue, new_buffer(), CL_FALSE, 0, 4, &zero, 1, &gates[0], NULL));
        usleep(30000);
        MUST(!clSetUserEventStatus(gates[0], CL_COMPLETE) && !clFinish(queue));
        MUST(!clEnqueueWriteBuffer(queue, new_buffer(), CL_FALSE, 0, 4, &zero, 1, &gates[1], NULL)); /* never opened */
    } else if (!strcmp(mode, "killed")) {
        round_trips(queue, 30);
#ifdef _WIN32
        TerminateProcess(GetCurrentProcess(), 0xC0000005);
#else
        raise(SIGKILL);
#endif
    } else if (!strcmp(mode, "flood")) {
        round_trips(queue, 1);
        puts("ready");
        fflush(stdout);
        getchar();
        for (int turn = 0; turn < 300000; turn++) /* a call that is logged, and takes no time */
            clReleaseMemObject(NULL);
        round_trips(queue, 1);
        puts("done");
    } else if (!strcmp(mode, "extensions")) {
        cl_command_queue(CL_API_CALL * create)(cl_context, cl_device_id, void *, cl_int *) =
            clGetExtensionFunctionAddressForPlatform(platform, "clCreateCommandQueueWithPropertiesKHR");
        cl_int(CL_API_CALL * enqueue)(void *, char, int, size_t, int, int, int, int, int, cl_ulong) =
            clGetExtensionFunctionAddressForPlatform(platform, "clEnqueueCommandBufferKHR");
        round_trips(create(context, devices[0], NULL, NULL), 20);
        MUST(argc == 2 || enqueue(queue, 1, 2, 3, 4, 5, 6, 7, 8, (cl_ulong)9 << 40) == 45);
    } else if (!strcmp(mode, "shared")) {
        char host[64] = "", *first = clSVMAlloc(context, 0, 64, 0), *second = clSVMAlloc(context, 0, 64, 0);
        MUST(!clEnqueueSVMMemcpy(queue, CL_TRUE, first + 8, host, 56, 0, NULL, NULL));
        MUST(!clEnqueueSVMMemcpy(queue, CL_TRUE, second, first, 64, 0, NULL, NULL));
        MUST(!clEnqueueSVMMemcpy(queue, CL_TRUE, host, second, 64, 0, NULL, NULL));
    } else if (!strcmp(mode, "fast")) {
        cl_mem buffer = new_buffer();
        for (int turn = 0; turn < 10000; turn++) {
            MUST(!clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, 4, &zero, 0, NULL, NULL));
            MUST(!clEnqueueFillBuffer(queue, buffer, &zero, 4, 0, 4096, 0, NULL, NULL));
            MUST(turn != 9000 || !clEnqueueMarkerWithWaitList(queue, 0, NULL, NULL));
            MUST(turn % 200 != 199 || !clFinish(queue));
        }
    } else if (!strcmp(mode, "paced")) {
        for (int turn = 0; turn < 30; turn++) {
            round_trips(queue, 2);
            usleep(20000);
        }
    } else if (!strcmp(mode, "opengl")) {
        cl_mem shared = new_buffer();
        for (int turn = 0; turn < 30; turn++) {
            MUST(!clEnqueueAcquireGLObjects(queue, 1, &shared, 0, NULL, NULL));
            MUST(!clEnqueueWriteBuffer(queue, shared, CL_FALSE, 0, 4, &zero, 0, NULL, NULL));
            MUST(!clEnqueueReleaseGLObjects(queue, 1, &shared, 0, NULL, NULL) && !clFlush(queue));
        }
        clFinish(queue);
    } else {
        round_trips(queue, 20);
    }
    return 0;
}
