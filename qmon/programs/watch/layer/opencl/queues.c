/* Hooks that turn profiling on, and that hide this from a program which did not ask for it. */

#include <string.h>

#include "hooks.h"

HOOK handle API clCreateCommandQueue(handle context, handle device, cl_ulong flags, cl_int *error)
{
    struct request request = {.hides_profiling = !(flags & CL_QUEUE_PROFILING_ENABLE)};
    handle queue = NEXT(clCreateCommandQueue)(context, device, flags | CL_QUEUE_PROFILING_ENABLE, error);
    if (!queue && request.hides_profiling) {
        request.hides_profiling = false;
        queue = NEXT(clCreateCommandQueue)(context, device, flags, error);
    }
    if (queue)
        add_queue(queue, device, flags, &request);
    return queue;
}

handle create_queue(queue_function create, handle context, handle device, const cl_ulong *asked, cl_int *error)
{
    struct request request = {0};
    cl_ulong profiled[MAX_PROPERTIES + 2] = {CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE}, flags = 0;
    int at = 0, end = 2;
    for (; asked && asked[at] && at < MAX_PROPERTIES - 2; at += 2) {
        if (asked[at] == CL_QUEUE_PROPERTIES && !flags) {
            profiled[1] |= flags = asked[at + 1];
        } else {
            profiled[end++] = asked[at];
            profiled[end++] = asked[at + 1];
        }
    }
    if (asked)
        memcpy(request.properties, asked, (request.count = at + 1) * sizeof *asked);
    handle queue = NULL;
    if (!(flags & (CL_QUEUE_PROFILING_ENABLE | CL_QUEUE_ON_DEVICE)) && !(asked && asked[at]))
        queue = create(context, device, profiled, error);
    request.hides_profiling = queue != NULL;
    if (queue || (queue = create(context, device, asked, error)))
        add_queue(queue, device, flags, &request);
    return queue;
}

HOOK handle API clCreateCommandQueueWithProperties(handle context, handle device, const cl_ulong *asked, cl_int *error)
{
    return create_queue(NEXT(clCreateCommandQueueWithProperties), context, device, asked, error);
}

HOOK cl_int API clRetainCommandQueue(handle queue)
{
    cl_int status = NEXT(clRetainCommandQueue)(queue);
    if (status == CL_SUCCESS)
        count_references(queue, 1);
    return status;
}

HOOK cl_int API clReleaseCommandQueue(handle queue)
{
    if (!count_references(queue, -1))
        sweep_now(); /* otherwise the layer's events would keep the queue and its context alive */
    return NEXT(clReleaseCommandQueue)(queue);
}

HOOK cl_int API clGetCommandQueueInfo(handle queue, cl_uint what, size_t size, void *value, size_t *size_out)
{
    struct request request;
    bool hides = (what == CL_QUEUE_PROPERTIES || what == CL_QUEUE_PROPERTIES_ARRAY) && hides_profiling(queue, &request);
    if (!hides || what == CL_QUEUE_PROPERTIES) {
        cl_int status = NEXT(clGetCommandQueueInfo)(queue, what, size, value, size_out);
        if (hides && status == CL_SUCCESS && value)
            *(cl_ulong *)value &= ~(cl_ulong)CL_QUEUE_PROFILING_ENABLE;
        return status;
    }
    size_t needed = 0;
    cl_int status = NEXT(clGetCommandQueueInfo)(queue, what, 0, NULL, &needed);
    if (status != CL_SUCCESS)
        return status;
    needed = needed ? request.count * sizeof(cl_ulong) : 0;
    if (value && size < needed)
        return CL_INVALID_VALUE;
    if (value)
        memcpy(value, request.properties, needed);
    if (size_out)
        *size_out = needed;
    return CL_SUCCESS;
}

HOOK cl_int API clGetEventProfilingInfo(handle event, cl_uint what, size_t size, void *value, size_t *size_out)
{
    handle queue = NULL;
    struct request request;
    GET_INFO(clGetEventInfo)(event, CL_EVENT_COMMAND_QUEUE, sizeof queue, &queue, NULL);
    if (queue && hides_profiling(queue, &request))
        return CL_PROFILING_INFO_NOT_AVAILABLE;
    return NEXT(clGetEventProfilingInfo)(event, what, size, value, size_out);
}
