/* What all hooks share. A hook has the name and the parameters of the OpenCL function that it stands for. */
#pragma once

#include "../channel.h"
#include "../sampling.h"
#include "objects.h"

/* Built as a shim for a loader without layer support, the library exports its hooks. See layer.c. */
#ifdef LOADER
#define HOOK EXPORT
#else
#define HOOK
#endif

#define NEXT(name) ((__typeof__(&name))next_function[AT_##name])

typedef handle(API *queue_function)(handle, handle, const cl_ulong *, cl_int *);

/* Makes a watched queue with clCreateCommandQueueWithProperties, or with an extension's function like it. */
handle create_queue(queue_function create, handle context, handle device, const cl_ulong *asked, cl_int *error);
