/* The part of OpenCL's binary interface that the layer needs, so that it builds where no headers are installed. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
#define API __stdcall
#define EXPORT __declspec(dllexport)
#else
#define API
#define EXPORT __attribute__((visibility("default")))
#endif

typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef uint64_t cl_ulong;
typedef void *handle; /* any OpenCL object */

enum {
    CL_SUCCESS = 0,
    CL_PROFILING_INFO_NOT_AVAILABLE = -7,
    CL_INVALID_VALUE = -30,
    CL_COMPLETE = 0,
    CL_DEVICE_TYPE_CPU = 2,
    CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE = 1,
    CL_QUEUE_PROFILING_ENABLE = 2,
    CL_QUEUE_ON_DEVICE = 4,
    CL_DEVICE_TYPE = 0x1000,
    CL_DEVICE_MAX_COMPUTE_UNITS = 0x1002,
    CL_DEVICE_NAME = 0x102B,
    CL_DEVICE_HOST_UNIFIED_MEMORY = 0x1035,
    CL_QUEUE_PROPERTIES = 0x1093,
    CL_QUEUE_PROPERTIES_ARRAY = 0x1098,
    CL_IMAGE_ELEMENT_SIZE = 0x1111,
    CL_KERNEL_FUNCTION_NAME = 0x1190,
    CL_EVENT_COMMAND_QUEUE = 0x11D0,
    CL_EVENT_COMMAND_EXECUTION_STATUS = 0x11D3,
    CL_PROFILING_COMMAND_QUEUED = 0x1280,
    CL_PROFILING_COMMAND_SUBMIT = 0x1281,
    CL_PROFILING_COMMAND_START = 0x1282,
    CL_PROFILING_COMMAND_END = 0x1283,
    CL_LAYER_API_VERSION = 0x4240,
    CL_LAYER_NAME = 0x4241,
};

/* Each function with its index in a loader's dispatch table. Only HOOKS are intercepted. */
#define QUERIES(X) X(clGetDeviceInfo, 3) X(clGetImageInfo, 21) X(clGetKernelInfo, 39) X(clGetEventInfo, 42)
#define EVENT_REFERENCES(X) X(clRetainEvent, 43) X(clReleaseEvent, 44)
#define HOOKS(X)                                                                                                   \
    X(clGetPlatformIDs, 0) X(clGetDeviceIDs, 2) X(clCreateContext, 4) X(clCreateContextFromType, 5)                \
    X(clGetExtensionFunctionAddress, 65) X(clGetExtensionFunctionAddressForPlatform, 107)                          \
    X(clCompileProgram, 98) X(clLinkProgram, 99)                                                                   \
    X(clCreateCommandQueue, 9) X(clRetainCommandQueue, 10) X(clReleaseCommandQueue, 11)                            \
    X(clGetCommandQueueInfo, 12) X(clCreateBuffer, 14) X(clCreateImage2D, 15) X(clCreateImage3D, 16)               \
    X(clReleaseMemObject, 18) X(clBuildProgram, 30) X(clReleaseKernel, 37) X(clWaitForEvents, 41)                  \
    X(clGetEventProfilingInfo, 45) X(clFlush, 46) X(clFinish, 47) X(clEnqueueReadBuffer, 48)                       \
    X(clEnqueueWriteBuffer, 49) X(clEnqueueCopyBuffer, 50) X(clEnqueueReadImage, 51) X(clEnqueueWriteImage, 52)    \
    X(clEnqueueCopyImage, 53) X(clEnqueueCopyImageToBuffer, 54) X(clEnqueueCopyBufferToImage, 55)                  \
    X(clEnqueueMapBuffer, 56) X(clEnqueueMapImage, 57) X(clEnqueueUnmapMemObject, 58)                              \
    X(clEnqueueNDRangeKernel, 59) X(clEnqueueTask, 60) X(clEnqueueNativeKernel, 61) X(clEnqueueMarker, 62)         \
    X(clEnqueueBarrier, 64) X(clEnqueueAcquireGLObjects, 72) X(clEnqueueReleaseGLObjects, 73)                      \
    X(clCreateUserEvent, 84) X(clSetUserEventStatus, 85) X(clEnqueueReadBufferRect, 86)                            \
    X(clEnqueueWriteBufferRect, 87) X(clEnqueueCopyBufferRect, 88) X(clCreateImage, 96)                            \
    X(clEnqueueFillBuffer, 102) X(clEnqueueFillImage, 103) X(clEnqueueMigrateMemObjects, 104)                      \
    X(clEnqueueMarkerWithWaitList, 105) X(clEnqueueBarrierWithWaitList, 106)                                       \
    X(clCreateCommandQueueWithProperties, 123) X(clSVMAlloc, 126) X(clSVMFree, 127) X(clEnqueueSVMFree, 128)       \
    X(clEnqueueSVMMemcpy, 129) X(clEnqueueSVMMemFill, 130) X(clEnqueueSVMMap, 131) X(clEnqueueSVMUnmap, 132)       \
    X(clEnqueueSVMMigrateMem, 139) X(clCreateBufferWithProperties, 146) X(clCreateImageWithProperties, 147)
#define FUNCTIONS(X) QUERIES(X) EVENT_REFERENCES(X) HOOKS(X)

#define PLACE(name, place) AT_##name = place,
enum { FUNCTIONS(PLACE) DISPATCH_SIZE = 149 };

/* The functions below the layer: those of the next layer, or of the loader. */
extern void *next_function[DISPATCH_SIZE];

typedef cl_int(API *info_function)(handle, cl_uint, size_t, void *, size_t *);
typedef cl_int(API *object_function)(handle);
#define GET_INFO(name) ((info_function)next_function[AT_##name])
#define ON_OBJECT(name) ((object_function)next_function[AT_##name])
