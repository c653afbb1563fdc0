/* A layer that stands in for a driver with misleading timestamps. With TIMESTAMPS=ticks they count ticks of 125/3 ns,
   as on Apple Silicon. With a number, they are always that number plus 0, 1, 2 and 3; Rusticl in Mesa 22 has 0. */

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>
#include <stdlib.h>
#include <string.h>

static const cl_icd_dispatch *below;
static cl_icd_dispatch table;

static cl_int timestamp(cl_event event, cl_profiling_info what, size_t size, void *value, size_t *size_out)
{
    cl_int status = below->clGetEventProfilingInfo(event, what, size, value, size_out);
    cl_ulong *time = value;
    const char *mode = getenv("TIMESTAMPS");
    if (status == CL_SUCCESS && time)
        *time = strcmp(mode, "ticks") ? atoi(mode) + what - CL_PROFILING_COMMAND_QUEUED : *time * 3 / 125;
    return status;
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
    table.clGetEventProfilingInfo = timestamp;
    *count_out = sizeof table / sizeof(void *);
    *table_out = &table;
    return CL_SUCCESS;
}
