/* Hand records to qmon through shared memory, for `qmon --source shm:NAME`.
 *
 *     qmon_ring ring;
 *     qmon_ring_format format = {.record_bytes = 65536, .slots = 64, .dtype = "i16"};
 *     int error = qmon_ring_open(&ring, "cam1", &format);
 *     ...
 *     void *slot = qmon_ring_claim(&ring);
 *     if (slot) {
 *         memcpy(slot, data, 65536);
 *         qmon_ring_publish(&ring);
 *     }
 *     ...
 *     qmon_ring_close(&ring);
 *
 * C99 or C++, on 64-bit Linux, macOS or Windows, with nothing to link. Use a ring from one thread at a time.
 * qmon's docs/reference/shared-ring.md gives the layout and the protocol. Names ending in an underscore are private.
 */
#ifndef QMON_RING_H
#define QMON_RING_H

#if defined(__linux__) && !defined(_DEFAULT_SOURCE)
#define _DEFAULT_SOURCE
#endif

#include <errno.h>
#include <float.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#include <windows.h>
#else
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#endif

/* Under a strict -std=c99 or -std=c11, a system header that was included earlier has left out the POSIX declarations. */
#if defined(__GLIBC__) && !defined(__USE_XOPEN2K8)
#include <sched.h> /* for struct timespec */
int clock_gettime(int, struct timespec *);
int nanosleep(const struct timespec *, struct timespec *);
ssize_t pread(int, void *, size_t, off_t);
ssize_t pwrite(int, const void *, size_t, off_t);
int ftruncate(int, off_t);
int posix_fallocate(int, off_t, off_t);
int fchmod(int, mode_t);
#define O_NOFOLLOW __O_NOFOLLOW
#define O_CLOEXEC __O_CLOEXEC
#ifndef CLOCK_MONOTONIC
#define CLOCK_MONOTONIC 1
#endif
#endif
#if defined(__linux__) && !defined(MAP_POPULATE)
#define MAP_POPULATE 0x8000
#endif

#define QMON_RING_VERSION 1

typedef struct {
    uint64_t record_bytes;  /* up to 1 GiB */
    uint64_t slots;         /* up to 1,048,576 */
    const char *dtype;      /* i8, u8, i16, u16, i32, f32 or f64, with a c before it for I/Q, or packed pixels such as u12p; NULL means i16 */
    uint32_t channels;      /* 0 means 1 */
    uint32_t rows, columns; /* where a record is an image; else 0 */
    double sample_rate;     /* samples per second in each channel; 0 if unknown */
} qmon_ring_format;

typedef struct qmon_ring qmon_ring;

/* Returns 0, or an errno value for strerror: EINVAL for a bad name or format, EEXIST if the ring has a writer already,
 * ENOSPC or ENOMEM if there is no room for it. After a failure the ring needs no closing. */
static inline int qmon_ring_open(qmon_ring *ring, const char *name, const qmon_ring_format *format);

/* Waits until qmon is ready for records, and returns whether it is. Optional. */
static inline int qmon_ring_wait_for_reader(qmon_ring *ring, double timeout_s);

/* The next record's bytes, to fill and then publish. NULL if the ring is full: that record counts as dropped.
 * Claiming again without publishing gives the same slot. It never waits for qmon. If the ring's file was removed and no
 * qmon is reading, it makes a new ring, so use a slot's address only until you publish it. */
static inline void *qmon_ring_claim(qmon_ring *ring);

/* Hands the claimed slot to qmon. Returns 0, or EINVAL if no slot is claimed. It never waits. */
static inline int qmon_ring_publish(qmon_ring *ring);

/* Ends the stream. qmon still processes what was published. */
static inline void qmon_ring_close(qmon_ring *ring);

/* ---- The layout ---- */

typedef struct {
    char magic[8];
    uint32_t version, channels;
    uint64_t record_bytes, slots;
    double sample_rate;
    char dtype[8];
    uint32_t rows, columns;
    uint64_t identity;
    uint32_t checksum;
} qmon_description_;

enum {
    QMON_DESCRIPTION_BYTES_ = 68,
    QMON_FILE_CHECK_NS_ = 100000000, /* between checks that the ring's file is still there */
    /* Offsets of the counters and labels, in 64-bit words. */
    QMON_PUBLISHED_ = 16, QMON_DROPPED_ = 17, QMON_WRITERS_ = 18, QMON_CLOSED_ = 19,
    QMON_RELEASED_ = 32,
    QMON_LABELS_ = 512, QMON_LABEL_WORDS_ = 4,
    /* Offsets of the one-byte file locks. */
    QMON_GUARD_LOCK_ = 1024, QMON_WRITER_LOCK_, QMON_READER_LOCK_, QMON_READY_LOCK_, QMON_LOOP_LOCK_,
    QMON_WAITING_LOCK_
};

typedef char qmon_ring_needs_a_64_bit_system_[sizeof(void *) == 8 ? 1 : -1];

struct qmon_ring {
    qmon_description_ description;
    uint64_t *words;
    unsigned char *records;
    uint64_t total_bytes, published, dropped, released, writer, claimed_ns, file_checked_ns;
    int claimed;
    char name[101];
#ifdef _WIN32
    HANDLE file, mapping;
    wchar_t path[1024];
#else
    int file;
    char path[1024];
#endif
};

/* ---- What differs between systems ----
 * On Linux the ring's file is its memory. Elsewhere a mapped file would be written to disk, so the file holds only the
 * description and the locks, and the memory is an object named after the identity in the description. */

#if defined(__GNUC__) || defined(__clang__)
static inline uint64_t qmon_load_(uint64_t *word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }
static inline void qmon_store_(uint64_t *word, uint64_t value) { __atomic_store_n(word, value, __ATOMIC_RELEASE); }
#else
static inline uint64_t qmon_load_(uint64_t *word) { return (uint64_t)ReadAcquire64((LONG64 *)word); }
static inline void qmon_store_(uint64_t *word, uint64_t value) { WriteRelease64((LONG64 *)word, (LONG64)value); }
#endif

#ifdef _WIN32

static inline uint64_t qmon_now_ns_(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (uint64_t)(ticks.QuadPart / rate.QuadPart * 1000000000 + ticks.QuadPart % rate.QuadPart * 1000000000 / rate.QuadPart);
}

static inline void qmon_pause_(void) { Sleep(2); }
static inline uint64_t qmon_process_(void) { return GetCurrentProcessId(); }

/* In two halves, because the C runtime of older MinGW has no %llx. */
static inline void qmon_hexadecimal_(char text[32], const char *prefix, uint64_t value) {
    snprintf(text, 32, "%s%08x%08x", prefix, (unsigned)(value >> 32), (unsigned)value);
}

static inline int qmon_open_file_(qmon_ring *ring, const char *name) {
    char leaf[128];
    DWORD length = GetEnvironmentVariableW(L"QMON_RING_DIR", ring->path, 896);
    if (!length) length = GetTempPathW(896, ring->path);
    if (!length || length >= 896) return ENAMETOOLONG;
    snprintf(leaf, sizeof leaf, "\\qmon-%s.ring", name);
    MultiByteToWideChar(CP_UTF8, 0, leaf, -1, ring->path + length, 128);
    ring->file = CreateFileW(ring->path, GENERIC_READ | GENERIC_WRITE,
                             FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL, OPEN_ALWAYS, 0, NULL);
    if (ring->file != INVALID_HANDLE_VALUE) return 0;
    return GetLastError() == ERROR_PATH_NOT_FOUND ? ENOENT : EACCES;
}

static inline int qmon_set_lock_(qmon_ring *ring, int byte, int locked) {
    return (locked ? LockFile : UnlockFile)(ring->file, (DWORD)byte, 0, 1, 0);
}

static inline int qmon_is_linked_(qmon_ring *ring) {
    BY_HANDLE_FILE_INFORMATION mine, named;
    HANDLE file = CreateFileW(ring->path, 0, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL,
                              OPEN_EXISTING, 0, NULL);
    if (file == INVALID_HANDLE_VALUE) return 0;
    int same = GetFileInformationByHandle(ring->file, &mine) && GetFileInformationByHandle(file, &named) &&
               mine.nFileIndexHigh == named.nFileIndexHigh && mine.nFileIndexLow == named.nFileIndexLow;
    CloseHandle(file);
    return same;
}

static inline int qmon_read_description_(qmon_ring *ring, qmon_description_ *found) {
    DWORD count = 0;
    SetFilePointer(ring->file, 0, NULL, FILE_BEGIN);
    return ReadFile(ring->file, found, QMON_DESCRIPTION_BYTES_, &count, NULL) ? (int)count : -1;
}

static inline int qmon_map_(qmon_ring *ring, int create) {
    char name[32];
    DWORD count;
    qmon_hexadecimal_(name, "Local\\qmon-", ring->description.identity);
    if (create && !WriteFile(ring->file, &ring->description, QMON_DESCRIPTION_BYTES_, &count, NULL)) return ENOSPC;
    ring->mapping = CreateFileMappingA(INVALID_HANDLE_VALUE, NULL, PAGE_READWRITE, (DWORD)(ring->total_bytes >> 32),
                                       (DWORD)ring->total_bytes, name);
    if (!ring->mapping) return ENOMEM;
    ring->words = (uint64_t *)MapViewOfFile(ring->mapping, FILE_MAP_WRITE, 0, 0, ring->total_bytes);
    return ring->words ? 0 : ENOMEM;
}

static inline void qmon_empty_(qmon_ring *ring) {
    SetFilePointer(ring->file, 0, NULL, FILE_BEGIN);
    SetEndOfFile(ring->file);
}

/* Renames the file first, because a deleted file can keep its name until every handle is closed. */
static inline int qmon_remove_(qmon_ring *ring) {
    wchar_t moved[1024 + 32];
    char suffix[32];
    int length = lstrlenW(ring->path);
    memcpy(moved, ring->path, sizeof ring->path);
    qmon_hexadecimal_(suffix, ".", qmon_now_ns_() ^ (qmon_process_() << 40));
    MultiByteToWideChar(CP_UTF8, 0, suffix, -1, moved + length, 32);
    return MoveFileW(ring->path, moved) && DeleteFileW(moved) ? 0 : EACCES;
}

static inline void qmon_close_file_(qmon_ring *ring) {
    if (ring->words) UnmapViewOfFile(ring->words);
    if (ring->mapping) CloseHandle(ring->mapping);
    CloseHandle(ring->file);
    ring->mapping = NULL;
}

#else

static inline uint64_t qmon_now_ns_(void) {
    struct timespec now;
#ifdef __APPLE__
    clock_gettime(CLOCK_UPTIME_RAW, &now);
#else
    clock_gettime(CLOCK_MONOTONIC, &now);
#endif
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static inline void qmon_pause_(void) {
    struct timespec length = {0, 2000000};
    nanosleep(&length, NULL);
}

static inline uint64_t qmon_process_(void) { return (uint64_t)getpid(); }

static inline int qmon_open_file_(qmon_ring *ring, const char *name) {
#ifdef __APPLE__
    const char *usual = "/tmp";
#else
    const char *usual = "/dev/shm";
#endif
    const char *folder = getenv("QMON_RING_DIR");
    int shared = folder && *folder;
    struct stat status;
    int length = shared ? snprintf(ring->path, sizeof ring->path, "%s/qmon-%s.ring", folder, name)
                        : snprintf(ring->path, sizeof ring->path, "%s/qmon-%u-%s.ring", usual, (unsigned)geteuid(), name);
    if (length >= (int)sizeof ring->path) return ENAMETOOLONG;
    ring->file = open(ring->path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (ring->file < 0) return errno;
    if (!fstat(ring->file, &status) && status.st_uid == geteuid() ? !fchmod(ring->file, shared ? 0660 : 0600) : shared)
        return 0;
    close(ring->file);
    return EACCES;
}

static inline int qmon_set_lock_(qmon_ring *ring, int byte, int locked) {
#ifdef __APPLE__
    const int ofd_setlk = 90;
#else
    const int ofd_setlk = 37; /* F_OFD_SETLK, which the system's headers show only under _GNU_SOURCE */
#endif
    struct flock lock;
    memset(&lock, 0, sizeof lock);
    lock.l_type = locked ? F_WRLCK : F_UNLCK;
    lock.l_whence = SEEK_SET;
    lock.l_start = byte;
    lock.l_len = 1;
    return !fcntl(ring->file, ofd_setlk, &lock);
}

static inline int qmon_is_linked_(qmon_ring *ring) {
    struct stat mine, named;
    return !fstat(ring->file, &mine) && !stat(ring->path, &named) && mine.st_ino == named.st_ino;
}

static inline int qmon_read_description_(qmon_ring *ring, qmon_description_ *found) {
    return (int)pread(ring->file, found, QMON_DESCRIPTION_BYTES_, 0);
}

static inline int qmon_map_(qmon_ring *ring, int create) {
    void *memory = MAP_FAILED;
    int error;
    if (create && pwrite(ring->file, &ring->description, QMON_DESCRIPTION_BYTES_, 0) < 0) return errno;
#ifdef __APPLE__
    char name[32];
    snprintf(name, sizeof name, "/qmon-%016llx", (unsigned long long)ring->description.identity);
    int object = shm_open(name, O_RDWR | (create ? O_CREAT | O_EXCL : 0), 0600);
    if (object < 0) return errno;
    if (!create || !ftruncate(object, (off_t)ring->total_bytes))
        memory = mmap(NULL, ring->total_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, object, 0);
    error = errno;
    close(object);
#else
    if (create) {
        if (ftruncate(ring->file, (off_t)ring->total_bytes)) return errno;
        /* Otherwise a full /dev/shm would cause SIGBUS later. */
        do error = posix_fallocate(ring->file, 0, (off_t)ring->total_bytes);
        while (error == EINTR);
        if (error) return error;
    } else if (lseek(ring->file, 0, SEEK_END) < (off_t)ring->total_bytes) {
        return EINVAL;
    }
    memory = mmap(NULL, ring->total_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, ring->file, 0);
    error = errno;
#endif
    if (memory == MAP_FAILED) return error;
    ring->words = (uint64_t *)memory;
    return 0;
}

static inline void qmon_empty_(qmon_ring *ring) {
    if (ftruncate(ring->file, 0)) return; /* the reader then refuses the file */
}

static inline int qmon_remove_(qmon_ring *ring) {
#ifdef __APPLE__
    qmon_description_ found;
    char name[32];
    if (qmon_read_description_(ring, &found) == QMON_DESCRIPTION_BYTES_) {
        snprintf(name, sizeof name, "/qmon-%016llx", (unsigned long long)found.identity);
        shm_unlink(name);
    }
#endif
    return unlink(ring->path) ? errno : 0;
}

static inline void qmon_close_file_(qmon_ring *ring) {
    if (ring->words) munmap(ring->words, ring->total_bytes);
    close(ring->file);
}

#endif

/* ---- The protocol ---- */

static inline int qmon_lock_(qmon_ring *ring, int byte, double timeout_s) {
    uint64_t start_ns = qmon_now_ns_();
    while (!qmon_set_lock_(ring, byte, 1)) {
        if ((double)(qmon_now_ns_() - start_ns) >= timeout_s * 1e9) return 0;
        qmon_pause_();
    }
    return 1;
}

static inline int qmon_is_held_(qmon_ring *ring, int byte) {
    if (!qmon_set_lock_(ring, byte, 1)) return 1;
    qmon_set_lock_(ring, byte, 0);
    return 0;
}

static inline void qmon_leave_(qmon_ring *ring) {
    qmon_set_lock_(ring, QMON_WRITER_LOCK_, 0); /* a forked child may keep the file open */
    qmon_set_lock_(ring, QMON_GUARD_LOCK_, 0);
    qmon_close_file_(ring);
    ring->words = NULL;
}

static inline uint64_t qmon_aligned_(uint64_t bytes) { return (bytes + 65535) / 65536 * 65536; }

static inline void qmon_set_identity_(qmon_description_ *description, uint64_t identity) {
    uint32_t crc = 0xFFFFFFFFu;
    description->identity = identity;
    for (size_t at = 0; at < offsetof(qmon_description_, checksum); at++) {
        crc ^= ((const unsigned char *)description)[at];
        for (int bit = 0; bit < 8; bit++) crc = (crc >> 1) ^ (crc & 1 ? 0xEDB88320u : 0);
    }
    description->checksum = ~crc;
}

static inline int qmon_describe_(qmon_description_ *description, const qmon_ring_format *format) {
    static const struct { const char *name; uint64_t bits; } components[] = {
        {"i8", 8}, {"u8", 8}, {"i16", 16}, {"u16", 16}, {"i32", 32}, {"f32", 32}, {"f64", 64},
        {"u10p", 10}, {"u10mipi", 10}, {"u10msb", 10}, {"u10gige", 12}, {"u12gige", 12},
        {"u12p", 12}, {"u12mipi", 12}, {"u12msb", 12}, {"u14p", 14}, {"u14mipi", 14}, {"u14msb", 14}};
    const char *dtype = format->dtype ? format->dtype : "i16";
    int is_iq = dtype[0] == 'c';
    uint32_t channels = format->channels ? format->channels : 1;
    uint64_t frame_bits = 0;
    for (size_t at = 0; at < sizeof components / sizeof *components; at++)
        if (!strcmp(dtype + is_iq, components[at].name) && !(is_iq && components[at].bits % 8))
            frame_bits = components[at].bits * (is_iq ? 2 : 1) * channels;
    if (!frame_bits || channels > 1024 || format->slots < 1 || format->slots > 1 << 20) return EINVAL;
    if (format->record_bytes < 1 || format->record_bytes > 1 << 30 || 8 * format->record_bytes % frame_bits) return EINVAL;
    if ((format->rows || format->columns) && (uint64_t)format->rows * format->columns != 8 * format->record_bytes / frame_bits)
        return EINVAL;
    if (!(format->sample_rate >= 0 && format->sample_rate <= DBL_MAX)) return EINVAL;
    memcpy(description->magic, "QMONRING", 8);
    description->version = QMON_RING_VERSION;
    description->channels = channels;
    description->record_bytes = format->record_bytes;
    description->slots = format->slots;
    description->sample_rate = format->sample_rate;
    snprintf(description->dtype, sizeof description->dtype, "%s", dtype);
    description->rows = format->rows;
    description->columns = format->columns;
    return 0;
}

static inline int qmon_create_(qmon_ring *ring) {
    qmon_set_identity_(&ring->description, qmon_now_ns_() ^ (qmon_process_() << 40));
    int error = qmon_map_(ring, 1);
    if (error) {
        qmon_remove_(ring);
        qmon_empty_(ring); /* so that a waiting reader keeps waiting */
    } else {
        memcpy(ring->words, &ring->description, QMON_DESCRIPTION_BYTES_);
    }
    return error;
}

/* Maps an earlier writer's ring if its layout matches and a reader awaits more records. Unread slots are kept. */
static inline int qmon_take_over_(qmon_ring *ring, const qmon_description_ *found) {
    qmon_set_identity_(&ring->description, found->identity);
    return qmon_is_held_(ring, QMON_READER_LOCK_) && !memcmp(found, &ring->description, QMON_DESCRIPTION_BYTES_) &&
           !qmon_map_(ring, 0) && !memcmp(found, ring->words, QMON_DESCRIPTION_BYTES_) &&
           (!ring->words[QMON_CLOSED_] || qmon_is_held_(ring, QMON_LOOP_LOCK_));
}

/* Call with the file open. EAGAIN means that the file has been deleted, and the caller should open it again. */
static inline int qmon_join_(qmon_ring *ring, int waits) {
    qmon_description_ found;
    memset(&found, 0, sizeof found);
    if (!qmon_lock_(ring, QMON_GUARD_LOCK_, 30 * waits)) return ETIMEDOUT;
    if (!qmon_is_linked_(ring)) return EAGAIN;
    if (!qmon_lock_(ring, QMON_WRITER_LOCK_, 0.2 * waits)) return EEXIST; /* a reader takes it briefly to test it */
    if (!qmon_read_description_(ring, &found)) return qmon_create_(ring);
    if (qmon_take_over_(ring, &found)) return 0;
    int error = qmon_remove_(ring);
    return error ? error : EAGAIN;
}

/* Call with the name and the description set, and all else zero. */
static inline int qmon_begin_(qmon_ring *ring, int waits) {
    uint64_t slots = ring->description.slots;
    uint64_t records_offset = qmon_aligned_(8 * (QMON_LABELS_ + QMON_LABEL_WORDS_ * slots));
    ring->total_bytes = records_offset + qmon_aligned_(slots * ring->description.record_bytes);
    for (;;) {
        int error = qmon_open_file_(ring, ring->name);
        if (error) return error;
        error = qmon_join_(ring, waits);
        if (!error) break;
        qmon_leave_(ring);
        if (error != EAGAIN) return error;
    }
    ring->records = (unsigned char *)ring->words + records_offset;
    ring->published = ring->words[QMON_PUBLISHED_];
    ring->dropped = ring->words[QMON_DROPPED_];
    ring->released = qmon_load_(ring->words + QMON_RELEASED_);
    ring->writer = ring->words[QMON_WRITERS_] + 1;
    qmon_store_(ring->words + QMON_WRITERS_, ring->writer);
    qmon_store_(ring->words + QMON_CLOSED_, 0);
    qmon_set_lock_(ring, QMON_GUARD_LOCK_, 0);
    ring->file_checked_ns = qmon_now_ns_();
    return 0;
}

static inline int qmon_ring_open(qmon_ring *ring, const char *name, const qmon_ring_format *format) {
    size_t length = strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-");
    memset(ring, 0, sizeof *ring);
    if (length < 1 || length > 100 || name[length] || qmon_describe_(&ring->description, format)) return EINVAL;
    memcpy(ring->name, name, length);
    return qmon_begin_(ring, 1);
}

/* No later qmon could find a ring whose file is gone, and systemd removes a user's files at logout.
 * A qmon that is reading keeps its ring. If there can be no new one yet, the next check tries again. */
static inline void qmon_replace_removed_file_(qmon_ring *ring) {
    qmon_ring fresh;
    ring->file_checked_ns = qmon_now_ns_();
    if (ring->claimed || qmon_is_linked_(ring) || qmon_is_held_(ring, QMON_READER_LOCK_)) return;
    memset(&fresh, 0, sizeof fresh);
    memcpy(fresh.name, ring->name, sizeof fresh.name);
    fresh.description = ring->description;
    if (qmon_begin_(&fresh, 0)) return;
    qmon_leave_(ring);
    *ring = fresh;
}

static inline int qmon_ring_wait_for_reader(qmon_ring *ring, double timeout_s) {
    uint64_t start_ns = qmon_now_ns_();
    while (!qmon_is_held_(ring, QMON_READY_LOCK_)) {
        qmon_replace_removed_file_(ring);
        if ((double)(qmon_now_ns_() - start_ns) >= timeout_s * 1e9) return 0;
        qmon_pause_();
    }
    return 1;
}

static inline void *qmon_ring_claim(qmon_ring *ring) {
    uint64_t slots = ring->description.slots;
    uint64_t now_ns = qmon_now_ns_();
    if (now_ns - ring->file_checked_ns > QMON_FILE_CHECK_NS_) qmon_replace_removed_file_(ring);
    /* The reader's cache line is fetched only when the ring looks full. */
    if (ring->published - ring->released >= slots) ring->released = qmon_load_(ring->words + QMON_RELEASED_);
    ring->claimed = ring->published - ring->released < slots;
    if (!ring->claimed) {
        qmon_store_(ring->words + QMON_DROPPED_, ++ring->dropped);
        return NULL;
    }
    ring->claimed_ns = now_ns;
    return ring->records + ring->published % slots * ring->description.record_bytes;
}

static inline int qmon_ring_publish(qmon_ring *ring) {
    if (!ring->claimed) return EINVAL;
    uint64_t *label = ring->words + QMON_LABELS_ + QMON_LABEL_WORDS_ * (ring->published % ring->description.slots);
    label[0] = ring->published + ring->dropped;
    label[1] = ring->writer;
    label[2] = ring->claimed_ns;
    label[3] = qmon_now_ns_();
    ring->claimed = 0;
    qmon_store_(ring->words + QMON_PUBLISHED_, ++ring->published);
    return 0;
}

static inline void qmon_ring_close(qmon_ring *ring) {
    if (!ring->words) return;
    ring->claimed = 0;
    qmon_store_(ring->words + QMON_CLOSED_, 1);
#ifdef _WIN32
    /* The memory ends with its last handle, so let a waiting reader map it first. */
    if (qmon_lock_(ring, QMON_WAITING_LOCK_, 2)) qmon_set_lock_(ring, QMON_WAITING_LOCK_, 0);
#endif
    if (qmon_lock_(ring, QMON_GUARD_LOCK_, 1) && !qmon_is_held_(ring, QMON_READER_LOCK_) && qmon_is_linked_(ring))
        qmon_remove_(ring);
    qmon_leave_(ring);
}

#endif
