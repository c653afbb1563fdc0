/* A layer that stands in for a driver with misleading timestamps. With TIMESTAMPS=ticks they count ticks of 125/3 ns,
   as on Apple Silicon. With a number, they are always that number plus 0, 1, 2 and 3; Rusticl in Mesa 22 has 0. */

#include "stand_in.h"
#include <stdlib.h>
#include <string.h>

static cl_int timestamp(cl_event event, cl_profiling_info what, size_t size, void *value, size_t *size_out)
{
    cl_int status = below->clGetEventProfilingInfo(event, what, size, value, size_out);
    cl_ulong *time = value;
    const char *mode = getenv("TIMESTAMPS");
    if (status == CL_SUCCESS && time)
        *time = strcmp(mode, "ticks") ? atoi(mode) + what - CL_PROFILING_COMMAND_QUEUED : *time * 3 / 125;
    return status;
}

static void replace_calls(void)
{
    table.clGetEventProfilingInfo = timestamp;
}
