/* Hooks for calls that enqueue no command: waits, allocations and builds. */

#include "hooks.h"

enum { QUICK_FLUSH_NS = 20000 };

static void end_call(struct entry *call, cl_uint wait_count, const handle *waits)
{
    call->call_end = now_ns();
    report(call, wait_count, waits);
}

/* `describe` may set the fields of `call`, from the parameters and `result`. */
#define TIMED(type, name, lane, parameters, arguments, describe) \
    HOOK type API name parameters                                \
    {                                                            \
        struct entry call = begin_call(AT_##name, lane);         \
        type result = NEXT(name) arguments;                      \
        describe;                                                \
        end_call(&call, 0, NULL);                                \
        return result;                                           \
    }

TIMED(cl_int, clFinish, lane_of(queue), (handle queue), (queue), )
TIMED(cl_int, clEnqueueBarrier, lane_of(queue), (handle queue), (queue), )
TIMED(cl_int, clReleaseMemObject, NO_LANE, (handle memory), (memory), )
TIMED(cl_int, clBuildProgram, NO_LANE,
      (handle program, cl_uint count, const handle *devices, const char *options, void *notify, void *data),
      (program, count, devices, options, notify, data), )
TIMED(handle, clCreateUserEvent, NO_LANE, (handle context, cl_int *error), (context, error),
      call.event = (uintptr_t)result)
TIMED(cl_int, clSetUserEventStatus, NO_LANE, (handle event, cl_int status), (event, status),
      call.event = (uintptr_t)event)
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
      (context, flags, size, alignment), call.size = size)

HOOK void API clSVMFree(handle context, void *memory)
{
    struct entry call = begin_call(AT_clSVMFree, NO_LANE);
    NEXT(clSVMFree)(context, memory);
    end_call(&call, 0, NULL);
}

HOOK cl_int API clWaitForEvents(cl_uint count, const handle *events)
{
    struct entry call = begin_call(AT_clWaitForEvents, NO_LANE);
    cl_int status = NEXT(clWaitForEvents)(count, events);
    end_call(&call, status == CL_SUCCESS ? count : 0, events);
    return status;
}

HOOK cl_int API clFlush(handle queue)
{
    struct entry call = begin_call(AT_clFlush, lane_of(queue));
    cl_int status = NEXT(clFlush)(queue);
    if (now_ns() - call.call_start > QUICK_FLUSH_NS)
        end_call(&call, 0, NULL);
    return status;
}

HOOK cl_int API clReleaseKernel(handle kernel)
{
    forget_kernel(kernel);
    return NEXT(clReleaseKernel)(kernel);
}
