/* How the layer gets into a program: the driver loads the library that CUDA_INJECTION64_PATH names, during cuInit.
   What it has to tell the user goes into the process's note, which ../../cupti.py puts into words. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <glob.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../system.h"
#include "calls.h"
#include "cupti.h"
#include "redirect.h"

enum { OLDEST_CUDA = 12, NEWEST_CUDA = 13, MAX_FRAMES = 64 };

struct cuda_functions cuda;
static int driver_version;
static bool has_told;
static int64_t first_process;
static bool is_programs_own; /* the CUPTI that the layer is using */

static void tell(const char *outcome, const char *path, const char *detail)
{
    char text[2 * PATH_MAX];
    snprintf(text, sizeof text, "%s\n%d\n%s\n%s\n%d\n", outcome, driver_version, path, detail, is_programs_own);
    write_note("cuda", text);
    has_told = true;
}

/* CUPTI serves one user in a process. A profiler in the program begins with one of these, and then takes it over. */
#define PROFILER_FUNCTIONS(X)                                                                     \
    X(cuptiSubscribe) X(cuptiSubscribe_v2) X(cuptiActivityRegisterCallbacks) X(cuptiActivityEnable) \
    X(cuptiActivityRegisterTimestampCallback) X(cuptiProfilerInitialize) X(cuptiFinalize)

static void give_way(void)
{
    stop_following();
    tell("profiler", "", "");
}

/* They take only integers and pointers, and at most four. */
typedef uintptr_t word;
#define STAND_IN(name)                                     \
    static int (*real_##name)(word, word, word, word);     \
    static int for_##name(word a, word b, word c, word d)  \
    {                                                      \
        pthread_once(&gives_way, give_way);                \
        return real_##name(a, b, c, d);                    \
    }
static pthread_once_t gives_way = PTHREAD_ONCE_INIT;
PROFILER_FUNCTIONS(STAND_IN)

static void watch_for_profilers(void *library)
{
#define REDIRECT(name)                             \
    if ((real_##name = dlsym(library, #name))) {   \
        redirect_symbol(real_##name, for_##name);  \
        redirect_calls(#name, for_##name, NULL);   \
    }
    PROFILER_FUNCTIONS(REDIRECT)
}

/* CUPTI's exit handlers would crash a forked child, which has neither its threads nor its pinned memory. */
struct exit_handler {
    void (*function)(void *);
    void *argument;
};

int __cxa_atexit(void (*function)(void *), void *argument, void *library);

static void run_unless_forked(void *data)
{
    const struct exit_handler *handler = data;
    if (process_id() == first_process)
        handler->function(handler->argument);
}

static int at_exit_unless_forked(void (*function)(void *), void *argument, void *library)
{
    struct exit_handler *handler = malloc(sizeof *handler);
    if (!handler)
        return -1;
    *handler = (struct exit_handler){function, argument};
    return __cxa_atexit(run_unless_forked, handler, library);
}

static bool find_functions(void *library)
{
    bool has_all = true;
#define FIND(name, ...) has_all = has_all && (cuda.name = dlsym(library, #name));
    CUPTI_FUNCTIONS(FIND)
    return has_all;
}

/* Returns whether the search for a library is over. */
static bool try_library(const char *path)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_NODELETE);
    if (!library || !find_functions(library)) {
        tell("refused", path, dlerror());
        return false;
    }
    uint32_t version = 0;
    cuda.cuptiGetVersion(&version);
    if (version < OLDEST_VERSION || version >= FIRST_UNKNOWN_VERSION) {
        tell("unknown", path, "");
        return false;
    }
    redirect_calls("__cxa_atexit", at_exit_unless_forked, cuda.cuptiSubscribe);
    int status = start_following();
    const char *reason = "an unknown error";
    cuda.cuptiGetResultString(status, &reason);
    if (!status) {
        tell("started", path, "");
        watch_for_profilers(library);
    } else if (status != HAS_OTHER_SUBSCRIBER) {
        tell("refused", path, reason);
    } else if (!has_told) { /* or else the other is a CUPTI that has just failed, and its failure is the news */
        tell("profiler", path, reason);
    }
    return !status || status == HAS_OTHER_SUBSCRIBER;
}

struct loaded {
    char cupti[PATH_MAX];
    char wheels[PATH_MAX]; /* a pattern for NVIDIA's libraries among a Python program's packages */
};

static int note_file(struct dl_phdr_info *file, size_t size, void *data)
{
    (void)size;
    struct loaded *loaded = data;
    const char *path = file->dlpi_name, *packages = strstr(path, "-packages/");
    if (strstr(path, "/libcupti"))
        snprintf(loaded->cupti, PATH_MAX, "%s", path);
    if (packages)
        snprintf(loaded->wheels, PATH_MAX, "%.*s-packages/nvidia/cu*/lib", (int)(packages - path), path);
    return 0;
}

static bool try_folder(const char *folder, int version)
{
    char pattern[PATH_MAX + 64];
    glob_t found = {0};
    snprintf(pattern, sizeof pattern, "%s/libcupti.so.%d", folder, version);
    bool is_over = !glob(pattern, 0, NULL, &found) && try_library(found.gl_pathv[0]);
    globfree(&found);
    return is_over;
}

/* `listed` has colons between its folders. The newest CUPTI that the driver allows comes first. */
static bool try_folders(const char *listed)
{
    bool is_over = false;
    int newest = driver_version / 1000 < NEWEST_CUDA ? driver_version / 1000 : NEWEST_CUDA;
    for (int version = newest; listed && version >= OLDEST_CUDA && !is_over; version--) {
        char *folders = strdup(listed), *rest = folders;
        while (rest && !is_over)
            is_over = try_folder(strsep(&rest, ":"), version);
        free(folders);
    }
    return is_over;
}

/* A process can have only one CUPTI. So the layer takes the one that the program has loaded, or else the one among
   its Python packages, which it may yet load. Only then come the folders that qmon found. */
static void find_cupti(void)
{
    static struct loaded loaded;
    dl_iterate_phdr(note_file, &loaded);
    is_programs_own = *loaded.cupti;
    if (is_programs_own) {
        try_library(loaded.cupti);
        return;
    }
    if (!try_folders(loaded.wheels) && !try_folders(getenv("QMON_WATCH_CUPTI")) && !has_told)
        tell("absent", "", "");
}

static bool is_called_from(const char *library)
{
    void *frames[MAX_FRAMES];
    int count = backtrace(frames, MAX_FRAMES);
    for (int at = 0; at < count; at++) {
        Dl_info found;
        if (dladdr(frames[at], &found) && found.dli_fname && strstr(found.dli_fname, library))
            return true;
    }
    return false;
}

static void start(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
#define FIND_IN_DRIVER(name, ...) driver = driver && (cuda.name = dlsym(driver, #name)) ? driver : NULL;
    DRIVER_FUNCTIONS(FIND_IN_DRIVER)
    if (!driver)
        return;
    first_process = process_id();
    cuda.cuDriverGetVersion(&driver_version);
    if (is_called_from("/libcupti"))
        tell("profiler", "", "");
    else
        find_cupti();
}

__attribute__((visibility("default"))) int InitializeInjection(void)
{
    /* NVIDIA's OpenCL driver calls this too. */
    if (!first_process && getenv("QMON_WATCH_FOLDER") && !is_called_from("/libnvidia-opencl"))
        start();
    dlerror(); /* the program must not find an error of the layer's there */
    return true;
}
