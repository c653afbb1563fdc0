#define _GNU_SOURCE
#include "redirect.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

struct redirection {
    const char *name;
    uintptr_t replacement;
    const void *dynamic; /* the dynamic section of the only file to change, or NULL */
};

/* Writing through this file needs no change to the page's protection, which another thread might be setting. */
static void overwrite(const void *address, uintptr_t value)
{
    int memory = open("/proc/self/mem", O_WRONLY | O_CLOEXEC);
    if (memory >= 0) {
        (void)!pwrite(memory, &value, sizeof value, (uintptr_t)address);
        close(memory);
    }
}

static uintptr_t dynamic_value(const ElfW(Dyn) *entry, int tag)
{
    while (entry->d_tag != DT_NULL && entry->d_tag != tag)
        entry++;
    return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

/* glibc relocates these entries on some processors only. */
static const void *dynamic_address(const ElfW(Dyn) *dynamic, int tag, uintptr_t base)
{
    uintptr_t value = dynamic_value(dynamic, tag);
    return (const void *)(value && value < base ? base + value : value);
}

static void redirect_table(const struct redirection *wanted, const ElfW(Dyn) *dynamic, uintptr_t base, int tag,
                           size_t first, size_t bytes)
{
    const ElfW(Rela) *table = dynamic_address(dynamic, tag, base);
    const ElfW(Sym) *symbols = dynamic_address(dynamic, DT_SYMTAB, base);
    const char *names = dynamic_address(dynamic, DT_STRTAB, base);
    for (size_t at = first; table && at < bytes / sizeof *table; at++) {
        const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(table[at].r_info)];
        if (symbol->st_shndx == SHN_UNDEF && !table[at].r_addend && !strcmp(names + symbol->st_name, wanted->name))
            overwrite((const void *)(base + table[at].r_offset), wanted->replacement);
    }
}

static int redirect_file(struct dl_phdr_info *file, size_t size, void *data)
{
    (void)size;
    const struct redirection *wanted = data;
    for (const ElfW(Phdr) *part = file->dlpi_phdr; part < file->dlpi_phdr + file->dlpi_phnum; part++) {
        uintptr_t base = file->dlpi_addr;
        const ElfW(Dyn) *dynamic = (const void *)(base + part->p_vaddr);
        if (part->p_type != PT_DYNAMIC || (wanted->dynamic && wanted->dynamic != dynamic))
            continue;
        size_t unnamed = dynamic_value(dynamic, DT_RELACOUNT);
        redirect_table(wanted, dynamic, base, DT_JMPREL, 0, dynamic_value(dynamic, DT_PLTRELSZ));
        redirect_table(wanted, dynamic, base, DT_RELA, unnamed, dynamic_value(dynamic, DT_RELASZ));
    }
    return 0;
}

void redirect_calls(const char *name, void *replacement, const void *inside)
{
    struct redirection wanted = {name, (uintptr_t)replacement, NULL};
    Dl_info found;
    struct link_map *file = NULL;
    if (inside && !dladdr1(inside, &found, (void **)&file, RTLD_DL_LINKMAP))
        return;
    wanted.dynamic = file ? file->l_ld : NULL;
    dl_iterate_phdr(redirect_file, &wanted);
}

void redirect_symbol(void *function, void *replacement)
{
    Dl_info found;
    const ElfW(Sym) *symbol = NULL;
    if (dladdr1(function, &found, (void **)&symbol, RTLD_DL_SYMENT) && symbol)
        overwrite(&symbol->st_value, symbol->st_value + ((uintptr_t)replacement - (uintptr_t)function));
}
