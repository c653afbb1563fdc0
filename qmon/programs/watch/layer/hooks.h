/* What all hooks share. A hook has the name and the parameters of the OpenCL function that it stands for. */
#pragma once

#include "channel.h"
#include "objects.h"

/* Built as a shim for a loader without layer support, the library exports its hooks. See layer.c. */
#ifdef LOADER
#define HOOK EXPORT
#else
#define HOOK
#endif

#define NEXT(name) ((__typeof__(&name))next_function[AT_##name])

static inline struct entry begin_call(int call, int lane)
{
    return (struct entry){.call = call, .lane = lane, .size = -1, .groups = -1, .call_start = now_ns()};
}
