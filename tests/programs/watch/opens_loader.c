/* Opens the loader that is named, probes it, unloads it, and loads it again for its work. */

#define _DEFAULT_SOURCE
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <sys/mman.h>

#define CALL(name) ((__typeof__(name) *)dlsym(loader, #name))

int main(int argc, char **argv)
{
    cl_platform_id platform;
    cl_device_id device;
    void *loader = dlopen(argv[argc - 1], RTLD_NOW);
    CALL(clGetPlatformIDs)(1, &platform, NULL);
    dlclose(loader);
    for (int at = 0; at < 200; at++) /* so that the loader cannot come back to the same address */
        mmap(NULL, 65536, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    loader = dlopen(argv[argc - 1], RTLD_NOW);
    CALL(clGetPlatformIDs)(1, &platform, NULL);
    CALL(clGetDeviceIDs)(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    cl_context context = CALL(clCreateContext)(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = CALL(clCreateCommandQueue)(context, device, 0, NULL);
    cl_mem buffer = CALL(clCreateBuffer)(context, 0, 4096, NULL, NULL);
    for (int turn = 0; turn < 20; turn++)
        if (CALL(clEnqueueWriteBuffer)(queue, buffer, CL_TRUE, 0, sizeof turn, &turn, 0, NULL, NULL))
            return 1;
    return 0;
}
