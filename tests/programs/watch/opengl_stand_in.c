/* A layer that stands in for a driver which shares objects with OpenGL: acquiring them holds the caller for 10 ms,
   as if OpenGL were still drawing. */

#define _DEFAULT_SOURCE
#include "stand_in.h"
#include <unistd.h>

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

static void replace_calls(void)
{
    table.clEnqueueAcquireGLObjects = acquire;
    table.clEnqueueReleaseGLObjects = release;
}
