/* How the hooks get between a program and its driver. */

#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>

#include "hooks.h"

void *next_function[DISPATCH_SIZE];

#ifdef LOADER

/* A shim for the loader at the path LOADER. The library has that loader's name and depends on it, so a program finds
   the hooks here and every other function in the loader. */

#include <dlfcn.h>

__attribute__((constructor)) static void find_loader(void)
{
    void *loader = dlopen(LOADER, RTLD_NOW);
#define FIND(name, place) next_function[place] = dlsym(loader, #name);
    FUNCTIONS(FIND)
}

#else

/* A layer, for the loader to find through OPENCL_LAYERS. The loader fills the entries that the table leaves empty. */

#define DECLARE(name, place) void API name(void); /* only its address is needed here */
HOOKS(DECLARE)

#define ENTER(name, place) [place] = (void *)name,
static void *hooks[DISPATCH_SIZE] = {HOOKS(ENTER)};

EXPORT cl_int API clGetLayerInfo(cl_uint what, size_t size, void *value, size_t *size_out)
{
    static const cl_uint version = 100;
    static const char name[] = "qmon watch";
    size_t needed = what == CL_LAYER_API_VERSION ? sizeof version : what == CL_LAYER_NAME ? sizeof name : 0;
    if (!needed || (value && size < needed))
        return CL_INVALID_VALUE;
    if (value)
        memcpy(value, what == CL_LAYER_NAME ? (const void *)name : &version, needed);
    if (size_out)
        *size_out = needed;
    return CL_SUCCESS;
}

/* ocl-icd cuts OPENCL_LAYERS short where it stands, so that a child process would get only the first layer. */
static void restore_layers(void)
{
#ifndef _WIN32
    const char *left = getenv("OPENCL_LAYERS"), *whole = getenv("QMON_WATCH_LAYERS");
    if (left && whole && !strncmp(whole, left, strlen(left)) && whole[strlen(left)] == ':')
        setenv("OPENCL_LAYERS", whole, true);
#endif
}

EXPORT cl_int API clInitLayer(cl_uint count, void *const *target, cl_uint *count_out, void *const **table_out)
{
    if (!target || !count_out || !table_out || count < DISPATCH_SIZE)
        return CL_INVALID_VALUE;
    /* A process may have two loaders, as with pyopencl's own. Both dispatch by the object, so the first serves all. */
    if (!next_function[AT_clFinish]) {
        memcpy(next_function, target, sizeof next_function);
        /* The layer's thread may need these after the program has unloaded OpenCL, and so may the next loader. */
        pin_library((void *)clInitLayer);
#define PIN(name, place) pin_library(next_function[place]);
        FUNCTIONS(PIN)
    }
    restore_layers();
    *count_out = DISPATCH_SIZE;
    *table_out = hooks;
    return CL_SUCCESS;
}

/* Newer loaders silently skip a layer that lacks these two functions. */

EXPORT cl_int API clInitLayerWithProperties(cl_uint count, void *const *target, cl_uint *count_out,
                                            void *const **table_out, const cl_ulong *properties)
{
    (void)properties;
    return clInitLayer(count, target, count_out, table_out);
}

EXPORT cl_int API clDeinitLayer(void)
{
    stop_reporting();
    return CL_SUCCESS;
}

#endif
