/* Hooks for the calls before a program's first queue. If it never gets that far, the last of them says why. */

#include "hooks.h"

#define WITH_STATUS(name, parameters, arguments) \
    HOOK cl_int API name parameters              \
    {                                            \
        cl_int status = NEXT(name) arguments;    \
        note_setup(#name, status);               \
        return status;                           \
    }

#define WITH_CONTEXT(name, parameters, arguments) \
    HOOK handle API name parameters               \
    {                                             \
        cl_int status = CL_SUCCESS;               \
        handle context = NEXT(name) arguments;    \
        note_setup(#name, status);                \
        if (error)                                \
            *error = status;                      \
        return context;                           \
    }

WITH_STATUS(clGetPlatformIDs, (cl_uint room, handle *platforms, cl_uint *count), (room, platforms, count))
WITH_STATUS(clGetDeviceIDs, (handle platform, cl_ulong type, cl_uint room, handle *devices, cl_uint *count),
            (platform, type, room, devices, count))
WITH_CONTEXT(clCreateContext,
             (const intptr_t *properties, cl_uint count, const handle *devices, void *notify, void *data,
              cl_int *error),
             (properties, count, devices, notify, data, &status))
WITH_CONTEXT(clCreateContextFromType,
             (const intptr_t *properties, cl_ulong type, void *notify, void *data, cl_int *error),
             (properties, type, notify, data, &status))
