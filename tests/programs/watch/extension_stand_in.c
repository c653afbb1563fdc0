/* A layer that stands in for a driver with two extensions: one makes a queue, and the other enqueues work. */

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>
#include <string.h>

static cl_icd_dispatch table;
static const cl_icd_dispatch *below;

/* It has so many arguments that some go on the stack. */
static cl_int CL_API_CALL enqueue(void *queue, char a, int b, size_t c, int d, int e, int f, int g, int h, cl_ulong i)
{
    return queue ? a + b + c + d + e + f + g + h + (i >> 40) : -1;
}

static void *CL_API_CALL find(cl_platform_id platform, const char *name)
{
    (void)platform;
    if (!strcmp(name, "clCreateCommandQueueWithPropertiesKHR"))
        return (void *)below->clCreateCommandQueueWithProperties;
    return strcmp(name, "clEnqueueCommandBufferKHR") ? NULL : (void *)enqueue;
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
    table.clGetExtensionFunctionAddressForPlatform = find;
    *count_out = sizeof table / sizeof(void *);
    *table_out = &table;
    return CL_SUCCESS;
}
