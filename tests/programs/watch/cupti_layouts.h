/* Compiles only if the layer's own declarations agree with NVIDIA's headers, of CUDA 12 or 13. */

#include <cupti.h>

#include "cuda/cupti.h"

#define SAME(own, field, theirs, their_field) \
    _Static_assert(offsetof(struct own, field) == offsetof(theirs, their_field), #own "." #field);
#define EQUAL(own, theirs) _Static_assert((int)own == (int)theirs, #own);

SAME(callback, parameters, CUpti_CallbackData, functionParams)
SAME(callback, result, CUpti_CallbackData, functionReturnValue)
SAME(callback, kernel, CUpti_CallbackData, symbolName)
SAME(callback, context, CUpti_CallbackData, context)
SAME(callback, correlation, CUpti_CallbackData, correlationId)
SAME(launch_shape, block, CUlaunchConfig, blockDimX)
SAME(launch_shape, stream, CUlaunchConfig, hStream)
SAME(kernel_parameters, shape.block, cuLaunchKernel_params, blockDimX)
SAME(copy_parameters, bytes, cuMemcpyDtoHAsync_v2_params, ByteCount)
SAME(copy_parameters, bytes, cuMemsetD8Async_params, N)
SAME(stream_parameters, flags, cuStreamCreateWithPriority_params, flags)
SAME(kernel_record, end, CUpti_ActivityKernel9, end)
SAME(kernel_record, stream, CUpti_ActivityKernel9, streamId)
SAME(kernel_record, block, CUpti_ActivityKernel9, blockX)
SAME(kernel_record, correlation, CUpti_ActivityKernel9, correlationId)
SAME(kernel_record, name, CUpti_ActivityKernel9, name)
SAME(copy_record, destination, CUpti_ActivityMemcpy5, dstKind)
SAME(copy_record, end, CUpti_ActivityMemcpy5, end)
SAME(copy_record, correlation, CUpti_ActivityMemcpy5, correlationId)
SAME(copy_record, correlation, CUpti_ActivityMemset4, correlationId)
SAME(peer_copy_record, correlation, CUpti_ActivityMemcpyPtoP4, correlationId)

EQUAL(KERNEL_RECORD, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
EQUAL(FILL_RECORD, CUPTI_ACTIVITY_KIND_MEMSET)
EQUAL(PEER_COPY_RECORD, CUPTI_ACTIVITY_KIND_MEMCPY2)
EQUAL(DEVICE_TO_DEVICE, CUPTI_ACTIVITY_MEMCPY_KIND_DTOD)
EQUAL(ARRAY_TO_HOST, CUPTI_ACTIVITY_MEMCPY_KIND_ATOH)
EQUAL(PAGEABLE_MEMORY, CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE)
EQUAL(HAS_OTHER_SUBSCRIBER, CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
EQUAL(MULTIPROCESSOR_COUNT, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
