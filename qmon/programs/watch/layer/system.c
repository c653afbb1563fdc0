#define _GNU_SOURCE
#include "system.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static bool name_file(char *path, size_t size)
{
    const char *folder = getenv("QMON_WATCH_FOLDER");
    int64_t process = process_id(), time = now_ns(); /* the id alone is not unique after exec */
    return folder && (size_t)snprintf(path, size, "%s/%" PRId64 "-%" PRId64 ".calls", folder, process, time) < size;
}

void write_note(const char *suffix, const char *text)
{
    char path[4096];
    const char *folder = getenv("QMON_WATCH_FOLDER");
    int64_t process = process_id();
    if (!folder || (size_t)snprintf(path, sizeof path, "%s/%" PRId64 ".%s", folder, process, suffix) >= sizeof path)
        return;
    FILE *file = fopen(path, "w");
    if (file) {
        fputs(text, file);
        fclose(file);
    }
}

bool try_lock_for(mutex *which, int timeout_ms)
{
    while (!try_lock(which)) {
        if (!timeout_ms--)
            return false;
        sleep_ms(1);
    }
    return true;
}

#ifdef _WIN32

#include <windows.h>

void lock(mutex *which) { AcquireSRWLockExclusive((PSRWLOCK)which); }
bool try_lock(mutex *which) { return TryAcquireSRWLockExclusive((PSRWLOCK)which); }
void unlock(mutex *which) { ReleaseSRWLockExclusive((PSRWLOCK)which); }
void sleep_ms(int milliseconds) { Sleep(milliseconds); }
int64_t process_id(void) { return GetCurrentProcessId(); }

/* A _Thread_local variable would make a MinGW build depend on MinGW's own DLLs. */
int64_t thread_id(void) { return GetCurrentThreadId(); }

int64_t now_ns(void)
{
    LARGE_INTEGER count, per_s;
    QueryPerformanceCounter(&count);
    QueryPerformanceFrequency(&per_s);
    int64_t seconds = count.QuadPart / per_s.QuadPart, rest = count.QuadPart % per_s.QuadPart;
    return seconds * 1000000000 + rest * 1000000000 / per_s.QuadPart;
}

/* Windows counts a thread's time in steps of 16 ms, which is too coarse. */
int64_t asleep_before_ns(int64_t time_ns) { return (void)time_ns, 0; }
void note_return(int64_t time_ns) { (void)time_ns; }

void pin_library(void *address)
{
    HMODULE module;
    GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN, address, &module);
}

static DWORD WINAPI run_thread(void *work)
{
    ((void (*)(void))work)();
    return 0;
}

bool start_thread(void (*work)(void))
{
    HANDLE thread = CreateThread(NULL, 0, run_thread, (void *)work, 0, NULL);
    return thread && CloseHandle(thread);
}

void *map_new_file(size_t size)
{
    char path[4096];
    if (!name_file(path, sizeof path))
        return NULL;
    DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
    HANDLE file =
        CreateFileA(path, GENERIC_READ | GENERIC_WRITE, sharing, NULL, CREATE_NEW, FILE_ATTRIBUTE_TEMPORARY, NULL);
    if (file == INVALID_HANDLE_VALUE)
        return NULL;
    HANDLE mapping = CreateFileMappingA(file, NULL, PAGE_READWRITE, 0, (DWORD)size, NULL);
    CloseHandle(file);
    if (!mapping)
        return NULL;
    void *memory = MapViewOfFile(mapping, FILE_MAP_WRITE, 0, 0, size);
    CloseHandle(mapping);
    return memory;
}

/* NULL unless the process has already loaded that library. */
static void *loaded_function(const char *library, const char *name)
{
    HMODULE module = GetModuleHandleA(library);
    return module ? (void *)GetProcAddress(module, name) : NULL;
}

bool drivers_have_shut_down(void)
{
    BOOLEAN(WINAPI * in_progress)(void) = loaded_function("ntdll.dll", "RtlDllShutdownInProgress");
    return in_progress && in_progress();
}

void on_fork_and_exit(void (*before_fork)(void), void (*in_parent)(void), void (*in_child)(void), void (*leave)(void))
{
    (void)before_fork, (void)in_parent, (void)in_child;
    /* A DLL's own atexit handlers run too late to call a driver, so register with the program's C runtime. */
    int (*with_ucrt)(void (*)(void)) = loaded_function("ucrtbase.dll", "_crt_atexit");
    int (*with_msvcrt)(void (*)(void)) = loaded_function("msvcrt.dll", "atexit");
    if (with_ucrt)
        with_ucrt(leave);
    if (with_msvcrt)
        with_msvcrt(leave);
}

#else

#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

void lock(mutex *which) { pthread_mutex_lock(which); }
bool try_lock(mutex *which) { return !pthread_mutex_trylock(which); }
void unlock(mutex *which) { pthread_mutex_unlock(which); }
void sleep_ms(int milliseconds) { usleep(1000 * milliseconds); }
int64_t process_id(void) { return getpid(); }
bool drivers_have_shut_down(void) { return false; }

int64_t thread_id(void)
{
    static _Thread_local int64_t thread;
    static int64_t threads;
    return thread ? thread : (thread = ++threads);
}

static int64_t read_clock_ns(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

int64_t now_ns(void) { return read_clock_ns(CLOCK_MONOTONIC); }

/* A reading of the thread's use of the processor takes two system calls, so it is taken at most this often. */
enum { READING_NS = 200000 };

static _Thread_local int64_t returned_ns;
static _Thread_local struct reading {
    int64_t time_ns, worked_ns, sleeps;
} last_reading;

static void take_reading(int64_t time_ns)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_THREAD, &usage);
    last_reading = (struct reading){time_ns, read_clock_ns(CLOCK_THREAD_CPUTIME_ID), usage.ru_nvcsw};
}

int64_t asleep_before_ns(int64_t time_ns)
{
    if (!returned_ns || time_ns - returned_ns < READING_NS)
        return 0;
    struct reading before = last_reading;
    take_reading(time_ns);
    if (last_reading.sleeps == before.sleeps) /* it worked, or waited for a core */
        return 0;
    int64_t asleep_ns = time_ns - returned_ns - (last_reading.worked_ns - before.worked_ns);
    return asleep_ns > 0 ? asleep_ns : 0;
}

void note_return(int64_t time_ns)
{
    returned_ns = time_ns;
    if (time_ns - last_reading.time_ns > READING_NS)
        take_reading(time_ns);
}

void pin_library(void *address)
{
    Dl_info library;
    if (dladdr(address, &library))
        dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

static void *run_thread(void *work)
{
    ((void (*)(void))work)();
    return NULL;
}

bool start_thread(void (*work)(void))
{
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = !pthread_create(&thread, NULL, run_thread, (void *)work);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started && !pthread_detach(thread);
}

void *map_new_file(size_t size)
{
    char path[4096];
    struct rlimit largest; /* exceeding it would kill the program with SIGXFSZ */
    if (!name_file(path, sizeof path) || getrlimit(RLIMIT_FSIZE, &largest))
        return NULL;
    int file = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0)
        return NULL;
    /* The space is claimed now, since a full disk would later end the program with SIGBUS. */
    bool claimed = largest.rlim_cur >= size && !posix_fallocate(file, 0, size);
    int flags = MAP_SHARED | MAP_POPULATE; /* avoids page faults during the program's calls */
    void *memory = claimed ? mmap(NULL, size, PROT_READ | PROT_WRITE, flags, file, 0) : MAP_FAILED;
    close(file);
    return memory == MAP_FAILED ? NULL : memory;
}

void on_fork_and_exit(void (*before_fork)(void), void (*in_parent)(void), void (*in_child)(void), void (*leave)(void))
{
    pthread_atfork(before_fork, in_parent, in_child);
    atexit(leave);
}

#endif
