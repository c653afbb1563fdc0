/* Fills a ring with 4 KiB records at a fixed rate, and prints how many it dropped: small_records NAME SLOTS RATE RECORDS.
 * It writes only each record's number, at both ends, as a card's DMA would cost the host nothing. */
#include "qmon_ring.h"

int main(int argc, char **argv) {
    if (argc != 5) return 2;
    double rate = atof(argv[3]);
    uint64_t records = strtoull(argv[4], NULL, 10), dropped = 0;
    qmon_ring ring;
    qmon_ring_format format = {.record_bytes = 4096, .slots = strtoull(argv[2], NULL, 10), .sample_rate = 2048 * rate};
    int error = qmon_ring_open(&ring, argv[1], &format);
    if (error) {
        fprintf(stderr, "%s\n", strerror(error));
        return 1;
    }
    puts("");
    fflush(stdout);
    qmon_ring_wait_for_reader(&ring, 60);
    uint64_t start_ns = qmon_now_ns_();
    for (uint64_t number = 0; number < records; number++) {
        while (qmon_now_ns_() - start_ns < number * 1e9 / rate) continue;
        uint64_t *slot = qmon_ring_claim(&ring);
        if (slot) {
            slot[0] = slot[511] = number;
            qmon_ring_publish(&ring);
        } else {
            dropped++;
        }
    }
    printf("%llu %f\n", (unsigned long long)dropped, (qmon_now_ns_() - start_ns) / 1e9);
    qmon_ring_close(&ring);
    return 0;
}
