/* A layer that stands in for a driver which shares objects with OpenGL: acquiring them holds the caller for 10 ms,
   as if OpenGL were still drawing. */

#define _DEFAULT_SOURCE
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>
#include <unistd.h>

static const cl_icd_dispatch *below;
static cl_icd_dispatch table;

static cl_int release(cl_command_queue queue, cl_uint count, const cl_mem *objects, cl_uint wait_count,
                      const cl_event *waits, cl_event *event)
{
    return below->clEnqueueMarkerWithWaitList(queue, wait_count, waits, event);
}

static cl_int acquire(cl_command_queue queue, cl_uint count, const cl_mem *objects, cl_uint wait_count,
                      const cl_event *waits, cl_event *event)
{
    usleep(10000);
    return release(queue, count, objects, wait_count, waits, event);
}

cl_int clGetLayerInfo(cl_layer_info what, size_t size, void *value, size_t *size_out)
{
    if (what != CL_LAYER_API_VERSION)
        return CL_INVALID_VALUE;
    *(cl_layer_api_version *)value = CL_LAYER_API_VERSION_100;
    return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint count, const cl_icd_dispatch *target, cl_uint *count_out, const cl_icd_dispatch **table_out)
{
    below = target;
    table = *target;
    table.clEnqueueAcquireGLObjects = acquire;
    table.clEnqueueReleaseGLObjects = release;
    *count_out = sizeof table / sizeof(void *);
    *table_out = &table;
    return CL_SUCCESS;
}
