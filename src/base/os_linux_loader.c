/* Shared libraries, and the dynamic loader's ways. */
#include <dlfcn.h>
#include <errno.h>
#include <fenv.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/os.h"
#include "base/reader.h"
#include "base/text.h"

/* A child that is forked while the loader is at work can never use it. So forks wait for this. */
static kb_os_mutex loader;
static _Thread_local unsigned loader_depth;

static void hold_loader(void)
{
    if (!loader_depth++) kb_os_lock(&loader);
}

static void release_loader(void)
{
    if (!--loader_depth) kb_os_unlock(&loader);
}

void kb_os_around_forks(void (*before)(void), void (*after)(void))
{
    pthread_atfork(before, after, after);
    /* This runs before `before`, whose lock a destructor may need while the loader is held. */
    pthread_atfork(hold_loader, release_loader, release_loader);
}

static void watch_forks(void) { kb_os_around_forks(NULL, NULL); }

static void enter_loader(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    hold_loader();
}

kb_error *kb_os_library_open(const char *name, kb_os_library **out)
{
    /* A library linked with -ffast-math turns on flush-to-zero for its loader. */
    fenv_t environment;
    fegetenv(&environment);
    enter_loader();
    *out = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    release_loader();
    fesetenv(&environment);
    return *out ? NULL : kb_errorf(KB_ERR_UNSUPPORTED, "%s", dlerror());
}

kb_os_library *kb_os_library_if_loaded(const char *name)
{
    return dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
}

/* The loader takes a name it has seen for the library it loaded then, and descriptors are reused.
 * So the path spells a serial number, in "./" and "/". Debuggers need the real process id. */
static void next_path(int file, char *path, size_t capacity)
{
    static atomic_uint serial;
    char process[24] = "self";
    ssize_t length = readlink("/proc/self", process, sizeof process - 1);
    if (length > 0) process[length] = 0;
    size_t size = (size_t)snprintf(path, capacity, "/proc/%s/fd/", process);
    for (unsigned bits = atomic_fetch_add(&serial, 1); bits; bits >>= 1)
        size += (size_t)snprintf(path + size, capacity - size, "%s", bits & 1 ? "./" : "/");
    snprintf(path + size, capacity - size, "%d", file);
}

/* Where in the image the value of that entry of its dynamic section lies; or 0. */
static size_t find_dynamic_value(kb_bytes image, uint64_t tag)
{
    uint64_t first = kb_number_at(image, offsetof(Elf64_Ehdr, e_phoff), 8),
             count = kb_number_at(image, offsetof(Elf64_Ehdr, e_phnum), 2);
    for (uint64_t segment = first; count--; segment += sizeof(Elf64_Phdr)) {
        if (kb_number_at(image, segment, 4) != PT_DYNAMIC) continue;
        for (uint64_t at = kb_number_at(image, segment + offsetof(Elf64_Phdr, p_offset), 8);
             kb_number_at(image, at, 8); at += sizeof(Elf64_Dyn))
            if (kb_number_at(image, at, 8) == tag) return at + offsetof(Elf64_Dyn, d_un);
    }
    return 0;
}

static bool write_pointer(int file, size_t offset, const void *pointer)
{
    return !offset || pwrite(file, &pointer, sizeof pointer, (off_t)offset) == sizeof pointer;
}

kb_error *kb_os_library_load(kb_bytes image, size_t patch_offset, const void *patch,
                             kb_os_library **out, kb_os_constructors *out_constructors)
{
    kb_error *err;
    *out = NULL;
    *out_constructors = (kb_os_constructors){0};
    size_t array_at = find_dynamic_value(image, DT_INIT_ARRAY),
           size_at = array_at ? find_dynamic_value(image, DT_INIT_ARRAYSZ) : 0;
    int file = memfd_create("kernbind", MFD_CLOEXEC);
    if (file < 0 || pwrite(file, image.data, image.size, 0) != (ssize_t)image.size ||
        !write_pointer(file, patch_offset, patch) || !write_pointer(file, size_at, NULL)) {
        err = kb_errorf(KB_ERR_UNSUPPORTED, "cannot hold a library in memory: %s", strerror(errno));
    } else {
        char path[128];
        next_path(file, path, sizeof path);
        /* Another copy of kernbind, such as the TensorRT plugin's, counts by itself. */
        for (kb_os_library *taken; (taken = kb_os_library_if_loaded(path));) {
            kb_os_library_close(taken);
            next_path(file, path, sizeof path);
        }
        err = kb_os_library_open(path, out);
    }
    if (file >= 0) close(file);
    if (!err && size_at)
        *out_constructors = (kb_os_constructors){
            (void *const *)(kb_os_library_base(*out) + kb_number_at(image, array_at, 8)),
            kb_number_at(image, size_at, 8) / sizeof(void *)};
    return err;
}

void kb_os_construct(void *constructor)
{
    static char *no_arguments[1];
    fenv_t environment;
    fegetenv(&environment);
    ((void (*)(int, char **, char **))constructor)(0, no_arguments, environ);
    fesetenv(&environment);
}

void kb_os_library_close(kb_os_library *library)
{
    if (!library) return;
    enter_loader();
    dlclose(library);
    release_loader();
}

kb_os_function kb_os_library_symbol(kb_os_library *library, const char *name)
{
    return (kb_os_function)dlsym(library, name);
}

static const struct link_map *link_map_of(kb_os_library *library)
{
    struct link_map *map = NULL;
    dlinfo(library, RTLD_DI_LINKMAP, (void *)&map);
    return map;
}

char *kb_os_library_base(kb_os_library *library) { return (char *)link_map_of(library)->l_addr; }

size_t kb_os_library_code_end(kb_os_library *library)
{
    const struct link_map *map = link_map_of(library); /* Linkers put this section after code. */
    return (uintptr_t)map->l_ld - map->l_addr;
}

const char *kb_os_library_path(kb_os_library *library) { return link_map_of(library)->l_name; }

bool kb_os_is_standard_symbol(const char *name)
{
    static const char *const libraries[] = {"libstdc++.so.6", "libm.so.6", "libgomp.so.1"};
    bool found = false;
    for (size_t i = 0; i < KB_COUNT(libraries) && !found; i++) {
        kb_os_library *library = kb_os_library_if_loaded(libraries[i]);
        found = library && dlsym(library, name);
        kb_os_library_close(library);
    }
    return found;
}

kb_error *kb_os_library_open_file(kb_arena *arena, const char *path, kb_os_library **out)
{
    /* The loader takes a path that it has seen for the file that was there then. One spelled from
     * the inode, in "./" and "/", is new exactly if the file is. */
    kb_os_stat stat;
    kb_os_library *known = kb_os_library_if_loaded(path);
    kb_os_library_close(known);
    if (!known || !kb_os_stat_path(path, &stat)) return kb_os_library_open(path, out);
    const char *name = kb_file_name(path);
    kb_text spelled = kb_text_new(arena);
    kb_text_add(&spelled, path, (size_t)(name - path));
    for (uint64_t bits = stat.identity; bits; bits >>= 1)
        kb_text_put(&spelled, bits & 1 ? "./" : "/");
    kb_text_put(&spelled, name);
    return kb_os_library_open(spelled.data, out);
}

void kb_os_library_share(kb_os_library *library)
{
    dlopen(kb_os_library_path(library), RTLD_NOW | RTLD_GLOBAL | RTLD_NOLOAD);
}

void kb_os_library_keep_holder(const void *code)
{
    Dl_info holder;
    if (dladdr(code, &holder)) kb_os_library_if_loaded(holder.dli_fname);
}

bool kb_os_is_shared_symbol(const char *name)
{
    void *program = dlopen(NULL, RTLD_NOW);
    return program && dlsym(program, name);
}

static int lies_in_sealed_page(struct dl_phdr_info *info, size_t size, void *page)
{
    (void)size;
    uintptr_t mask = ~((uintptr_t)getpagesize() - 1);
    for (const ElfW(Phdr) *at = info->dlpi_phdr; at < info->dlpi_phdr + info->dlpi_phnum; at++) {
        uintptr_t start = info->dlpi_addr + at->p_vaddr;
        if (at->p_type == PT_GNU_RELRO && (uintptr_t)page >= (start & mask) &&
            (uintptr_t)page < ((start + at->p_memsz) & mask))
            return 1;
    }
    return 0;
}

kb_error *kb_os_library_rebind(kb_os_library *library, size_t slot, kb_os_function function)
{
    static kb_os_mutex mutex; /* Another thread could seal the page too early. */
    kb_os_function *address = (kb_os_function *)(kb_os_library_base(library) + slot);
    char *page = (char *)address - (uintptr_t)address % (uintptr_t)getpagesize();
    bool is_sealed = dl_iterate_phdr(lies_in_sealed_page, page);
    kb_os_lock(&mutex);
    int status = is_sealed && mprotect(page, 1, PROT_READ | PROT_WRITE) ? errno : 0;
    if (!status) __atomic_store_n(address, function, __ATOMIC_RELAXED);
    if (is_sealed) mprotect(page, 1, PROT_READ);
    kb_os_unlock(&mutex);
    return status ? kb_errorf(KB_ERR_UNSUPPORTED, "cannot change its imports: %s", strerror(status))
                  : NULL;
}

typedef struct listing { /* Nothing may allocate while the loader's lock is held. */
    char *text;
    size_t size, capacity;
} listing;

static int list_library(struct dl_phdr_info *info, size_t info_size, void *context)
{
    (void)info_size;
    listing *list = context;
    size_t size = strchr(info->dlpi_name, '/') ? strlen(info->dlpi_name) + 1 : 0;
    if (size && list->size + size < list->capacity)
        memcpy(list->text + list->size, info->dlpi_name, size);
    list->size += size;
    return 0;
}

kb_strings kb_os_loaded_libraries(kb_arena *arena)
{
    listing list = {0};
    dl_iterate_phdr(list_library, &list);
    list = (listing){kb_alloc(arena, list.size + 1, 1), 0, list.size + 1};
    dl_iterate_phdr(list_library, &list);
    kb_strings paths = {0};
    for (const char *at = list.text; *at; at += strlen(at) + 1) KB_APPEND(arena, paths, at);
    return paths;
}

void kb_os_library_folders(kb_arena *arena, kb_strings *out_users, kb_strings *out_systems)
{
    /* The loader read LD_LIBRARY_PATH when the process started, so it is asked, by way of a
     * library with no folders of its own. */
    kb_os_library *plain = kb_os_library_if_loaded("libc.so.6");
    Dl_serinfo sizes;
    if (!plain || dlinfo(plain, RTLD_DI_SERINFOSIZE, &sizes)) return;
    Dl_serinfo *info = kb_alloc(arena, sizes.dls_size + sizeof sizes, 1);
    *info = sizes;
    if (dlinfo(plain, RTLD_DI_SERINFO, info)) return;
    const Dl_serpath *folders = info->dls_serpath;
    for (unsigned i = 0; i < info->dls_cnt; i++) {
        bool is_systems =
            kb_name_in(folders[i].dls_name, "/lib* /usr/lib /usr/lib64 /usr/lib/x86_64-linux-gnu "
                                            "/usr/lib/aarch64-linux-gnu");
        KB_APPEND(arena, *(is_systems ? out_systems : out_users), folders[i].dls_name);
    }
}

kb_strings kb_os_indexed_libraries(kb_arena *arena)
{
    static const char magic[] = "glibc-ld.so.cache1.1";
    enum { HEADER_SIZE = 48, ENTRY_SIZE = 24, PATH_AT = 8 };
    kb_strings paths = {0};
    kb_bytes file = {0};
    kb_error_free(kb_os_read(arena, "/etc/ld.so.cache", SIZE_MAX / 4, &file));
    /* An index in an older format may come first. */
    const unsigned char *start =
        file.size ? memmem(file.data, file.size, magic, strlen(magic)) : NULL;
    if (!start) return paths;
    kb_bytes index = {start, file.size - (size_t)(start - file.data)};
    kb_reader reader = kb_reader_at(index, strlen(magic));
    for (uint64_t i = 0, count = kb_read_uint(&reader, 4); i < count && !reader.failed; i++) {
        reader = kb_reader_at(index, HEADER_SIZE + i * ENTRY_SIZE + PATH_AT);
        KB_APPEND(arena, paths, kb_string_at(index, kb_read_uint(&reader, 4)));
    }
    return paths;
}
