/* Hooks for calls that enqueue no command: waits, allocations and builds. */

#include "hooks.h"

enum { QUICK_FLUSH_NS = 20000 };

/* `describe` may set the fields of `call`, from the parameters and `result`. */
#define TIMED(type, name, lane, parameters, arguments, describe) \
    HOOK type API name parameters                                \
    {                                                            \
        struct entry call = new_call(AT_##name, lane, 0);        \
        begin_call(&call);                                       \
        type result = NEXT(name) arguments;                      \
        end_call(&call);                                         \
        describe;                                                \
        report(&call, 0, NULL);                                  \
        return result;                                           \
    }

/* A program may compile its kernels before it makes a queue. */
static int no_lane_yet(void)
{
    lock(&tables);
    open_channel();
    unlock(&tables);
    return NO_LANE;
}

static void gate(struct entry *call, int flag, handle event)
{
    call->flags |= flag;
    call->event = (uintptr_t)event;
}

TIMED(cl_int, clFinish, lane_of(queue), (handle queue), (queue), )
TIMED(cl_int, clEnqueueBarrier, lane_of(queue), (handle queue), (queue), )
TIMED(cl_int, clReleaseMemObject, NO_LANE, (handle memory), (memory), )
TIMED(cl_int, clBuildProgram, no_lane_yet(),
      (handle program, cl_uint count, const handle *devices, const char *options, void *notify, void *data),
      (program, count, devices, options, notify, data), )
TIMED(cl_int, clCompileProgram, no_lane_yet(),
      (handle program, cl_uint count, const handle *devices, const char *options, cl_uint header_count,
       const handle *headers, const char **names, void *notify, void *data),
      (program, count, devices, options, header_count, headers, names, notify, data), )
TIMED(handle, clLinkProgram, NO_LANE,
      (handle context, cl_uint count, const handle *devices, const char *options, cl_uint part_count,
       const handle *parts, void *notify, void *data, cl_int *error),
      (context, count, devices, options, part_count, parts, notify, data, error), )
TIMED(handle, clCreateUserEvent, NO_LANE, (handle context, cl_int *error), (context, error),
      gate(&call, MAKES_GATE, result))
TIMED(cl_int, clSetUserEventStatus, NO_LANE, (handle event, cl_int status), (event, status),
      gate(&call, OPENS_GATE, event))
TIMED(handle, clCreateBuffer, NO_LANE, (handle context, cl_ulong flags, size_t size, void *host, cl_int *error),
      (context, flags, size, host, error), call.size = size)
TIMED(handle, clCreateBufferWithProperties, NO_LANE,
      (handle context, const cl_ulong *properties, cl_ulong flags, size_t size, void *host, cl_int *error),
      (context, properties, flags, size, host, error), call.size = size)
TIMED(handle, clCreateImage, NO_LANE,
      (handle context, cl_ulong flags, const void *format, const void *shape, void *host, cl_int *error),
      (context, flags, format, shape, host, error), )
TIMED(handle, clCreateImageWithProperties, NO_LANE,
      (handle context, const cl_ulong *properties, cl_ulong flags, const void *format, const void *shape, void *host,
       cl_int *error),
      (context, properties, flags, format, shape, host, error), )
TIMED(handle, clCreateImage2D, NO_LANE,
      (handle context, cl_ulong flags, const void *format, size_t width, size_t height, size_t row_pitch, void *host,
       cl_int *error),
      (context, flags, format, width, height, row_pitch, host, error), )
TIMED(handle, clCreateImage3D, NO_LANE,
      (handle context, cl_ulong flags, const void *format, size_t width, size_t height, size_t depth,
       size_t row_pitch, size_t slice_pitch, void *host, cl_int *error),
      (context, flags, format, width, height, depth, row_pitch, slice_pitch, host, error), )
TIMED(void *, clSVMAlloc, NO_LANE, (handle context, cl_ulong flags, size_t size, cl_uint alignment),
      (context, flags, size, alignment), add_range(&shared_ranges, result, call.size = size))

HOOK void API clSVMFree(handle context, void *memory)
{
    forget_range(&shared_ranges, memory);
    struct entry call = new_call(AT_clSVMFree, NO_LANE, 0);
    begin_call(&call);
    NEXT(clSVMFree)(context, memory);
    end_call(&call);
    report(&call, 0, NULL);
}

HOOK cl_int API clWaitForEvents(cl_uint count, const handle *events)
{
    struct entry call = new_call(AT_clWaitForEvents, NO_LANE, 0);
    begin_call(&call);
    cl_int status = NEXT(clWaitForEvents)(count, events);
    end_call(&call);
    report(&call, status == CL_SUCCESS ? count : 0, events);
    return status;
}

HOOK cl_int API clFlush(handle queue)
{
    struct entry call = new_call(AT_clFlush, lane_of(queue), 0);
    begin_call(&call);
    cl_int status = NEXT(clFlush)(queue);
    end_call(&call);
    if (call.call_end - call.call_start > QUICK_FLUSH_NS || call.asleep_us)
        report(&call, 0, NULL);
    return status;
}

HOOK cl_int API clReleaseKernel(handle kernel)
{
    forget_kernel(kernel);
    return NEXT(clReleaseKernel)(kernel);
}
