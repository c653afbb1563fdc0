/* OpenCL's side of ../api.h: a command's timestamps come from its event. */

#include <string.h>

#include "../api.h"
#include "opencl.h"

const struct api API_TRAITS = {
    .libraries = (const char *const[]){"libOpenCL", NULL},
    .high_rate_ns = 100000,
    .place_depth = 1,
};

_Static_assert((int)DISPATCH_SIZE <= (int)FIRST_FREE_NAME, "a function's name has its index in the dispatch table");

void name_calls(struct channel *opened)
{
#define NAME(name, place) strcpy(opened->names[place], #name);
    HOOKS(NAME)
    memset(opened->names[0], 0, NAME_BYTES); /* index 0 means none, and its function is never reported */
}

void collect_timestamps(bool is_last) { (void)is_last; }

void release_event(uint64_t event) { ON_OBJECT(clReleaseEvent)((handle)(uintptr_t)event); }

static bool read_timestamp(handle event, cl_uint which, cl_ulong *value)
{
    return GET_INFO(clGetEventProfilingInfo)(event, which, sizeof *value, value, NULL) == CL_SUCCESS;
}

bool read_timestamps(struct entry *command, bool all)
{
    handle event = (handle)(uintptr_t)command->event;
    /* Only a successful command has an END timestamp, so the status query is usually unnecessary. */
    cl_int status = CL_COMPLETE;
    if (!read_timestamp(event, CL_PROFILING_COMMAND_END, &command->end) || !command->end) {
        status = -1;
        GET_INFO(clGetEventInfo)(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL);
        if (status > CL_COMPLETE)
            return false;
        if (!read_timestamp(event, CL_PROFILING_COMMAND_END, &command->end))
            status = -1;
    }
    if (status < CL_COMPLETE || !read_timestamp(event, CL_PROFILING_COMMAND_START, &command->start)) {
        command->flags |= IS_UNTIMED;
    } else if (all) {
        read_timestamp(event, CL_PROFILING_COMMAND_QUEUED, &command->queued);
        read_timestamp(event, CL_PROFILING_COMMAND_SUBMIT, &command->submitted);
    }
    return true;
}
