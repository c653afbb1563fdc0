/* Empty kernels as fast as the driver takes them. Prints commands a second for each mode that is named:
   plain, profiling (the queue's flag alone), and events (that flag, and an event for each command). */

#include "../../examples/watch/common.h"

enum { ROUND = 1000 };

static void measure(const char *mode, struct work work, cl_mem data)
{
    bool events = !strcmp(mode, "events");
    cl_command_queue queue = new_queue(strcmp(mode, "plain") ? CL_QUEUE_PROFILING_ENABLE : 0);
    static cl_event made[ROUND];
    long count = -ROUND; /* the first round warms up */
    CHECK(clSetKernelArg(work.kernel, 0, sizeof data, &data));
    for (began_s = 0; count < 0 || goes_on(); count += ROUND) {
        for (int at = 0; at < ROUND; at++)
            CHECK(clEnqueueNDRangeKernel(queue, work.kernel, 1, NULL, &work.items, &work.group, 0, NULL,
                                         events ? &made[at] : NULL));
        CHECK(clFinish(queue));
        for (int at = 0; events && at < ROUND; at++)
            CHECK(clReleaseEvent(made[at]));
    }
    print_rate(count);
    CHECK(clReleaseCommandQueue(queue));
}

int main(int argc, char **argv)
{
    set_up(argc, argv);
    struct work work = new_work("filter", 0, false);
    CHECK(clSetKernelArg(work.kernel, 1, sizeof(cl_int), &(cl_int){0}));
    cl_mem data = new_buffer(0, 4096);
    for (int at = 1; at < argc && argv[at][0] != '-'; at++)
        measure(argv[at], work, data);
}
