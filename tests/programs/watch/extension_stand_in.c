/* A layer that stands in for a driver with two extensions: one makes a queue, and the other enqueues work. */

#include "stand_in.h"
#include <string.h>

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

static void replace_calls(void)
{
    table.clGetExtensionFunctionAddressForPlatform = find;
}
