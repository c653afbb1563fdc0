#include "functions.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

/* The first pattern that matches counts. A function with two versions whose parameters differ has a row for each. */
static const struct rule {
    const char *pattern;
    enum action action;
    int stream_at;
} RULES[] = {
    {"cuLaunchKernelEx*", LAUNCH_CONFIGURED_KERNEL, NO_STREAM},
    {"cuLaunchCooperativeKernelMultiDevice", UNSEEN_WORK, NO_STREAM},
    {"cuLaunchKernel*", LAUNCH_KERNEL, 40},
    {"cuLaunchCooperativeKernel*", LAUNCH_KERNEL, 40},
    {"cuLaunchHostFunc*", CALL, NO_STREAM},
    {"cuLaunch*", UNSEEN_WORK, NO_STREAM},
    {"cuGraphLaunch*", LAUNCH_GRAPH, 8},

    {"cuMemcpyBatchAsync_v2*", COPY_SEVERAL, 56},
    {"cuMemcpyBatchAsync*", COPY_SEVERAL, 64},
    {"cuMemcpy3DBatchAsync_v2*", COPY_SEVERAL, 24},
    {"cuMemcpy3DBatchAsync*", COPY_SEVERAL, 32},
    {"cuMemcpy[23]DAsync*", COPY_OR_FILL, 8},
    {"cuMemcpy3DPeerAsync*", COPY_OR_FILL, 8},
    {"cuMemcpyPeerAsync*", COPY_OR_FILL, 40},
    {"cuMemcpy[HA]to[AH]Async_v2*", COPY_OR_FILL, 32},
    {"cuMemcpy[HD]to[DH]Async_v2*", COPY_OR_FILL, 24},
    {"cuMemcpyAsync*", COPY_OR_FILL, 24},
    {"cuMemsetD2D*Async*", COPY_OR_FILL, 40},
    {"cuMemsetD*Async*", COPY_OR_FILL, 24},
    {"cuMemcpy*Async*", UNSEEN_WORK, NO_STREAM},
    {"cuMemcpy*", COPY_OR_FILL, NO_STREAM},
    {"cuMemsetD*", COPY_OR_FILL, NO_STREAM},
    {"cuMem*Prefetch*", UNSEEN_WORK, NO_STREAM},

    {"cuMemAlloc*", CALL, NO_STREAM},
    {"cuMemFree*", CALL, NO_STREAM},
    {"cuMemHostAlloc", CALL, NO_STREAM},
    {"cuMemHost*egister*", CALL, NO_STREAM},
    {"cuMemCreate", CALL, NO_STREAM},
    {"cuMemRelease", CALL, NO_STREAM},
    {"cuArray*Create*", CALL, NO_STREAM},
    {"cuArrayDestroy", CALL, NO_STREAM},
    {"cuModuleLoad*", LOAD, NO_STREAM},
    {"cuLibraryLoad*", LOAD, NO_STREAM},
    {"cuGraphInstantiate*", CALL, NO_STREAM},
    {"cuGraphics*apResources*", CALL, NO_STREAM},
    {"cuCtxSynchronize*", CALL, NO_STREAM},
    {"cuStreamSynchronize*", WAIT_FOR_STREAM, 0},
    {"cuEventSynchronize", WAIT_FOR_EVENT, NO_STREAM},

    {"cuStreamCreate", CREATE_STREAM, NO_STREAM},
    {"cuStreamCreateWithPriority", CREATE_STREAM, NO_STREAM},
    {"cuStreamDestroy*", DESTROY_STREAM, 0},
    {"cuEventRecord*", RECORD_EVENT, 8},
    {"cuStreamWaitEvent*", MAKE_STREAM_WAIT, 0},
    {"cuEventDestroy*", DESTROY_EVENT, NO_STREAM},
    {"cuStreamBeginCapture*", BEGIN_CAPTURE, 0},
    {"cuStreamEndCapture*", END_CAPTURE, 0},
    {"cuGraphExecDestroy", CHANGE_GRAPH, NO_STREAM},
    {"cuGraphExecUpdate*", CHANGE_GRAPH, NO_STREAM},
    {"cuGraphExec*SetParams*", CHANGE_GRAPH, NO_STREAM},
    {"cuGraphNodeSetEnabled", CHANGE_GRAPH, NO_STREAM},

    /* Following the runtime's launches too would cost a program 6% of its highest rate. */
    {"cudaGraphLaunch*", CALL, NO_STREAM},
    {"cudaGraphInstantiate*", CALL, NO_STREAM},
    {"cudaGraphics*apResources*", CALL, NO_STREAM},
    {"cudaMemcpy*", CALL, NO_STREAM},
    {"cudaMemset*", CALL, NO_STREAM},
    {"cudaMem*Prefetch*", CALL, NO_STREAM},
    {"cudaMalloc*", CALL, NO_STREAM},
    {"cudaFree*", CALL, NO_STREAM},
    {"cudaHostAlloc*", CALL, NO_STREAM},
    {"cudaHost*egister*", CALL, NO_STREAM},
    {"cuda*Synchronize*", CALL, NO_STREAM},
    {"*", IGNORED, NO_STREAM},
};

static int direction_of(const char *name)
{
    if (!fnmatch("cuMemcpyHtoD*_v2*", name, 0))
        return HOST_TO_DEVICE;
    if (!fnmatch("cuMemcpyDtoH*_v2*", name, 0))
        return DEVICE_TO_HOST;
    if (!fnmatch("cuMemcpyDtoD*_v2*", name, 0))
        return DEVICE_TO_DEVICE;
    return fnmatch("cuMemsetD8[A_]*", name, 0) ? 0 : FILL;
}

struct function describe_function(const char *name)
{
    const struct rule *rule = RULES;
    while (fnmatch(rule->pattern, name, 0))
        rule++;
    struct function function = {.action = rule->action, .stream_at = rule->stream_at};
    function.direction = direction_of(name);
    function.default_stream = strstr(name, "_pt") ? PER_THREAD_STREAM : LEGACY_STREAM;
    snprintf(function.name, sizeof function.name, "%.*s", (int)strcspn(name, "_"), name);
    return function;
}
