/* The two ends of udp.py's measurements, on loopback. A packet starts with its number, a little-endian u64.
 *
 *   udp send PORT PACKET_BYTES PER_SECOND SECONDS THREADS    prints: packets, of which paced, their seconds, segmented
 *   udp receive PORT PACKET_BYTES MEMORY_BYTES JOINED        prints: "ready"; then packets, socket buffer
 *
 * The receiver puts each packet's samples at the place that its number gives, in a circle of memory. With JOINED 1 it
 * uses UDP_GRO, and otherwise takes single packets in batches.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { MAX_THREADS = 32, MAX_GROUP = 32, BATCH = 500, SOCKET_BYTES = 32 << 20, UDP_SEGMENT_OPTION = 103 };
enum { UDP_GRO_OPTION = 104, MAX_JOINED = 64 };
enum { MAX_LEAD = 240 }; /* by which one thread may overtake another: within qmon's window for reordering */
enum { CLOSING = 8 };    /* packets after a pause, so that the numbering shows loss at the very end too */

static struct sockaddr_in address;
static int packet_bytes, threads, group, segmented;
static double per_second, start_s, end_s;
static _Atomic uint64_t next_number = 1, sending[MAX_THREADS];

static double now_s(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void fail(const char *what) {
    perror(what);
    exit(1);
}

/* Where the system can cut one large write into packets, one thread goes much faster, and keeps them in order. */
static int open_sender(void) {
    int udp = socket(AF_INET, SOCK_DGRAM, 0), size = 0;
    socklen_t length = sizeof size;
    if (connect(udp, (struct sockaddr *)&address, sizeof address)) fail("connect");
    setsockopt(udp, IPPROTO_UDP, UDP_SEGMENT_OPTION, &packet_bytes, sizeof packet_bytes);
    segmented = !getsockopt(udp, IPPROTO_UDP, UDP_SEGMENT_OPTION, &size, &length) && size == packet_bytes;
    return udp;
}

static void send_group(int udp, char *packets, uint64_t first, int count) {
    struct iovec vectors[MAX_GROUP];
    struct mmsghdr messages[MAX_GROUP] = {0};
    int each = segmented ? 65000 / packet_bytes : 1, used = 0;
    for (int i = 0; i < count; i++) {
        uint64_t number = first + i;
        memcpy(packets + i * packet_bytes, &number, sizeof number);
    }
    for (int i = 0; i < count; i += each, used++) {
        vectors[used] = (struct iovec){packets + i * packet_bytes, (count - i < each ? count - i : each) * packet_bytes};
        messages[used].msg_hdr = (struct msghdr){.msg_iov = vectors + used, .msg_iovlen = 1};
    }
    for (int done = 0, sent; done < used; done += sent)
        if ((sent = sendmmsg(udp, messages + done, used - done, 0)) < 0) fail("sendmmsg");
}

static void *send_share(void *argument) {
    _Atomic uint64_t *own = argument;
    int udp = open_sender();
    char *packets = malloc(MAX_GROUP * packet_bytes);
    for (int i = 0; i < MAX_GROUP * packet_bytes; i++) packets[i] = (char)(i * 37);
    for (double time_s; (time_s = now_s()) < end_s;) {
        uint64_t first = next_number;
        double early_s = start_s + first / per_second - time_s;
        if (early_s > 0) {
            if (early_s > 2e-4) usleep(100);
            continue;
        }
        *own = first;
        if (atomic_compare_exchange_strong(&next_number, &first, first + group)) {
            for (int other = 0; other < threads; other++)
                for (uint64_t oldest; (oldest = sending[other]) && first + group > oldest + MAX_LEAD;) sched_yield();
            send_group(udp, packets, first, group);
        }
        *own = 0;
    }
    return NULL;
}

static void send_all(double seconds) {
    pthread_t started[MAX_THREADS];
    int udp = open_sender();
    group = MAX_LEAD / 2 / threads < MAX_GROUP ? MAX_LEAD / 2 / threads : MAX_GROUP;
    start_s = now_s();
    end_s = start_s + seconds;
    for (int i = 0; i < threads; i++) pthread_create(started + i, NULL, send_share, (void *)(sending + i));
    for (int i = 0; i < threads; i++) pthread_join(started[i], NULL);
    seconds = now_s() - start_s;
    usleep(200000);
    send_group(udp, calloc(CLOSING, packet_bytes), next_number, CLOSING);
    printf("%lu %lu %f %d\n", next_number - 1 + CLOSING, next_number - 1, seconds, segmented);
}

static struct iovec vectors[BATCH][2];
static uint64_t numbers[BATCH];
static char *memory;
static size_t size, slots;

static char *place(uint64_t number) { return memory + number % slots * size; }

/* One message of up to MAX_JOINED packets. With a call for each, no guess at their number is needed. */
static int receive_joined(int udp, uint64_t due) {
    int most = 65535 / packet_bytes < MAX_JOINED ? 65535 / packet_bytes : MAX_JOINED;
    for (int i = 0; i < most; i++) vectors[i][1].iov_base = place(due + i);
    ssize_t length = recvmsg(udp, &(struct msghdr){.msg_iov = *vectors, .msg_iovlen = 2 * most}, 0);
    return length > 0 ? length / packet_bytes : 0;
}

static int receive_single(int udp, uint64_t due) {
    static struct mmsghdr messages[BATCH];
    static uint64_t aimed_at;
    if (aimed_at != due)
        for (int i = 0; i < BATCH; i++) {
            vectors[i][1].iov_base = place(due + i);
            messages[i].msg_hdr = (struct msghdr){.msg_iov = vectors[i], .msg_iovlen = 2};
        }
    aimed_at = due;
    int count = recvmmsg(udp, messages, BATCH, 0, NULL);
    return count > 0 ? count : 0;
}

/* They were received after the highest so far. Those that belong elsewhere are moved: a run of them with one copy.
 * Returns the number after the highest. */
static uint64_t put_in_order(int count, uint64_t due) {
    static char spare[BATCH << 16];
    uint64_t next_due = due;
    int is_run = 1;
    for (int i = 0; i < count; i++) {
        is_run &= numbers[i] == numbers[0] + i;
        if (numbers[i] >= next_due) next_due = numbers[i] + 1;
    }
    if (is_run) {
        for (int i = count - 1; i >= 0 && numbers[0] != due; i--) memmove(place(numbers[i]), place(due + i), size);
        return next_due;
    }
    for (int i = 0; i < count; i++)
        if (numbers[i] != due + i) memcpy(spare + i * size, place(due + i), size);
    for (int i = 0; i < count; i++)
        if (numbers[i] != due + i) memcpy(place(numbers[i]), spare + i * size, size);
    return next_due;
}

static void receive_all(size_t memory_bytes, int joined) {
    uint64_t received = 0, due = 1;
    int udp = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0), room = SOCKET_BYTES;
    socklen_t length = sizeof room;
    size = packet_bytes - sizeof *numbers;
    slots = memory_bytes / size;
    memory = memset(malloc(memory_bytes), 1, memory_bytes);
    setsockopt(udp, SOL_SOCKET, SO_RCVBUF, &room, sizeof room);
    setsockopt(udp, SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof room);
    getsockopt(udp, SOL_SOCKET, SO_RCVBUF, &room, &length);
    if (joined && setsockopt(udp, IPPROTO_UDP, UDP_GRO_OPTION, &joined, sizeof joined)) fail("UDP_GRO");
    if (bind(udp, (struct sockaddr *)&address, sizeof address)) fail("bind");
    for (int i = 0; i < BATCH; i++) {
        vectors[i][0] = (struct iovec){numbers + i, sizeof *numbers};
        vectors[i][1].iov_len = size;
    }
    puts("ready");
    fflush(stdout);
    for (;;) {
        int count = joined ? receive_joined(udp, due) : receive_single(udp, due);
        if (count) {
            due = put_in_order(count, due);
            received += count;
        } else if (!poll(&(struct pollfd){udp, POLLIN, 0}, 1, received ? 500 : 5000)) {
            break;
        }
    }
    printf("%lu %d\n", received, room);
}

int main(int count, char **words) {
    if (count != 6 && count != 7) return 2;
    address = (struct sockaddr_in){AF_INET, htons(atoi(words[2])), {htonl(INADDR_LOOPBACK)}, {0}};
    packet_bytes = atoi(words[3]);
    if (count == 6) {
        receive_all(strtoull(words[4], NULL, 10), atoi(words[5]));
    } else {
        per_second = atof(words[4]);
        threads = atoi(words[6]);
        send_all(atof(words[5]));
    }
    return 0;
}
