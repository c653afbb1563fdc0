/* What every layer that stands in for a driver has. It defines `replace_calls`, which puts its own calls in `table`. */

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>

static const cl_icd_dispatch *below;
static cl_icd_dispatch table;

static void replace_calls(void);

cl_int clGetLayerInfo(cl_layer_info what, size_t size, void *value, size_t *size_out)
{
    if (what != CL_LAYER_API_VERSION)
        return CL_INVALID_VALUE;
    *(cl_layer_api_version *)value = CL_LAYER_API_VERSION_100;
    return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint count, const cl_icd_dispatch *target, cl_uint *count_out, const cl_icd_dispatch **table_out)
{
    below = target;
    table = *target;
    replace_calls();
    *count_out = sizeof table / sizeof(void *);
    *table_out = &table;
    return CL_SUCCESS;
}
