/* Stands in for libcuda.so.1, and under another name for NVIDIA's OpenCL driver, which loads the same tools. */

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

int cuInit(unsigned flags)
{
    const char *path = getenv("CUDA_INJECTION64_PATH");
    int (*start)(void) = path ? dlsym(dlopen(path, RTLD_NOW), "InitializeInjection") : NULL;
    return start && !start();
}

int cuDriverGetVersion(int *version)
{
    *version = atoi(getenv("STAND_IN_DRIVER"));
    return 0;
}

int cuDeviceGetName(char *name, int size, int device)
{
    strcpy(name, "A stand-in");
    return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    *value = 100;
    return 0;
}
