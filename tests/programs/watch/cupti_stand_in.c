/* Stands in for libcupti.so, with the habits that the real one showed. cuda_stand_in.py tells it of calls and work. */

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "cuda/cupti.h"

enum { RECORD_BYTES = 128, MAX_RECORDS = 1 << 16, INVALID = 1 };

static const char *const NAMES[] = {
    "", "cuLaunchKernel", "cuLaunchKernel_ptsz", "cuMemcpyAsync", "cuMemcpyHtoDAsync_v2",
    "cuGraphLaunch", "cuGraphExecUpdate_v2", "cuStreamCreate", "cuStreamDestroy_v2", "cuStreamSynchronize",
    "cuCtxSynchronize", "cuEventRecord", "cuStreamWaitEvent", "cuEventSynchronize", "cuStreamBeginCapture_v2",
    "cuStreamEndCapture", "cuMemAlloc_v2", "cuMemFree_v2", "cuMemPrefetchAsync", "cudaMemcpyAsync_v3020",
    "cudaMemcpy_v3020", "cudaStreamSynchronize_v3020", "cudaMalloc_v3020", "cudaFree_v3020",
};
enum { NAME_COUNT = sizeof NAMES / sizeof *NAMES };

static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER;
static callback_function *subscriber;
static request_function *request;
static delivery_function *deliver;
static char is_followed[NAME_COUNT], is_traced[32];
static struct record {
    uint64_t end;
    char bytes[RECORD_BYTES];
} records[MAX_RECORDS];
static int record_count, records_made, first_process;

static int domain_of(const char *name) { return strncmp(name, "cuda", 4) ? DRIVER_DOMAIN : RUNTIME_DOMAIN; }

int cuptiGetTimestamp(uint64_t *timestamp)
{
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    *timestamp = time.tv_sec * 1000000000ull + time.tv_nsec;
    return 0;
}

void stand_in_call(const char *name, const struct callback *data)
{
    callback_function *call = subscriber;
    for (int id = 1; id < NAME_COUNT; id++)
        if (call && is_followed[id] && !strcmp(name, NAMES[id]))
            call(NULL, domain_of(name), id, data);
}

void stand_in_work(const uint32_t *record, uint64_t end)
{
    pthread_mutex_lock(&guard);
    if (is_traced[*record] && record_count < MAX_RECORDS) {
        records[record_count].end = end;
        memcpy(records[record_count++].bytes, record, RECORD_BYTES);
        records_made++;
    }
    pthread_mutex_unlock(&guard);
}

int stand_in_records_made(void) { return records_made; }

int cuptiActivityFlushAll(uint32_t flags)
{
    uint64_t now;
    cuptiGetTimestamp(&now);
    for (size_t used = 1; used;) {
        uint8_t *buffer;
        size_t size, most;
        request(&buffer, &size, &most);
        pthread_mutex_lock(&guard);
        int kept = used = 0;
        for (int at = 0; at < record_count; at++) {
            if (records[at].end > now || used + RECORD_BYTES > size) {
                records[kept++] = records[at];
            } else {
                memcpy(buffer + used, records[at].bytes, RECORD_BYTES);
                used += RECORD_BYTES;
            }
        }
        record_count = kept;
        pthread_mutex_unlock(&guard);
        deliver(NULL, 0, buffer, size, used);
    }
    return 0;
}

int cuptiActivityGetNextRecord(uint8_t *buffer, size_t used, uint8_t **record)
{
    *record = *record ? *record + RECORD_BYTES : buffer;
    return *record >= buffer + used;
}

static void crash_if_forked(void)
{
    if (getpid() != first_process)
        abort();
}

int cuptiSubscribe(handle *subscription, callback_function *callback, void *own)
{
    if (subscriber)
        return HAS_OTHER_SUBSCRIBER;
    subscriber = callback;
    first_process = getpid();
    return atexit(crash_if_forked);
}

int cuptiUnsubscribe(handle subscription)
{
    subscriber = NULL;
    memset(is_followed, 0, sizeof is_followed);
    return 0;
}

int cuptiGetCallbackName(int domain, uint32_t id, const char **name)
{
    if (id >= NAME_COUNT || domain_of(NAMES[id]) != domain)
        return INVALID;
    *name = NAMES[id];
    return 0;
}

int cuptiEnableCallback(uint32_t enables, handle subscription, int domain, uint32_t id)
{
    is_followed[id] = enables;
    return 0;
}

int cuptiActivityRegisterCallbacks(request_function *on_request, delivery_function *on_delivery)
{
    request = on_request;
    deliver = on_delivery;
    return 0;
}

int cuptiActivityEnable(int kind)
{
    is_traced[kind] = 1;
    return getenv("STAND_IN_OLD_GPU") && VERSION > 130000 ? 2 : 0;
}

int cuptiFinalize(void) { return 0; }
int cuptiActivityDisable(int kind) { return is_traced[kind] = 0; }
int cuptiGetDeviceId(handle context, uint32_t *device) { return *device = 0; }

int cuptiGetVersion(uint32_t *version)
{
    *version = VERSION;
    return 0;
}

int cuptiGetResultString(int status, const char **text)
{
    *text = status == 2 ? "CUPTI_ERROR_INVALID_DEVICE" : "another status";
    return 0;
}
