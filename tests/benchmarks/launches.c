/* Short kernels as fast as the driver takes them. Prints commands a second.
   `empty` launches one empty kernel. `mixed` launches four kernels of different lengths, one of them rarely. */

#include "../../examples/watch/common.h"

enum { ROUND = 1000, KERNELS = 4, RARE = 100 };

int main(int argc, char **argv)
{
    set_up(argc, argv);
    const char *names[KERNELS] = {"filter", "window", "transform", "reduce"};
    cl_int iterations[KERNELS] = {0, 500, 2000, 20000};
    struct work works[KERNELS];
    cl_mem data = new_buffer(0, 4096);
    for (int at = 0; at < KERNELS; at++) {
        works[at] = new_work(names[at], 0, false);
        CHECK(clSetKernelArg(works[at].kernel, 0, sizeof data, &data));
        CHECK(clSetKernelArg(works[at].kernel, 1, sizeof *iterations, &iterations[at]));
    }
    bool mixed = option("mixed");
    cl_command_queue queue = new_queue(0);
    long count = -ROUND; /* the first round warms up */
    for (long launched = 0; count < 0 || goes_on(); count += ROUND) {
        for (int at = 0; at < ROUND; at++, launched++) {
            int turn = launched % (3 * RARE + 1);
            struct work *work = &works[!mixed ? 0 : turn == 3 * RARE ? 3 : turn % 3];
            CHECK(clEnqueueNDRangeKernel(queue, work->kernel, 1, NULL, &work->items, &work->group, 0, NULL, NULL));
        }
        CHECK(clFinish(queue));
    }
    print_rate(count);
}
