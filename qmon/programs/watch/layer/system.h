/* What the layer needs of the operating system. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
typedef void *mutex; /* an SRWLOCK */
#define UNLOCKED NULL
#else
#include <pthread.h>
typedef pthread_mutex_t mutex;
#define UNLOCKED PTHREAD_MUTEX_INITIALIZER
#endif

void lock(mutex *which);
bool try_lock(mutex *which);
bool try_lock_for(mutex *which, int timeout_ms);
void unlock(mutex *which);

/* The clock of Python's time.perf_counter_ns. */
int64_t now_ns(void);
void sleep_ms(int milliseconds);
int64_t process_id(void);
/* Call this with a lock held that all callers share. */
int64_t thread_id(void);

/* How long this thread slept since the time that it last gave to `note_return`. 0 on Windows, or if that was 0. */
int64_t asleep_before_ns(int64_t time_ns);
void note_return(int64_t time_ns);

/* Keeps the library with this address loaded for the rest of the process's life. */
void pin_library(void *address);

/* The thread is detached, and blocks all signals. */
bool start_thread(void (*work)(void));

/* Creates and maps a zeroed file in the folder that QMON_WATCH_FOLDER names. Returns NULL on failure. */
void *map_new_file(size_t size);

/* Replaces this process's note with that suffix, in the same folder. */
void write_note(const char *suffix, const char *text);

/* True once Windows has killed an exiting process's other threads, and is unloading its DLLs. */
bool drivers_have_shut_down(void);

/* `in_parent` or `in_child` runs after `before_fork`; Windows has no fork. `leave` runs at exit, possibly more than
   once. On Windows it may come only after the drivers have shut down, if the program has a static C runtime. */
void on_fork_and_exit(void (*before_fork)(void), void (*in_parent)(void), void (*in_child)(void), void (*leave)(void));
