/* Loading, inspecting and patching shared libraries through the dynamic loader. */
#include <dlfcn.h>
#include <errno.h>
#include <fenv.h>
#include <iconv.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/os.h"
#include "base/reader.h"
#include "base/text.h"

/* Held around uses of the loader. fork() waits for it, since a child that is forked while the
 * loader is busy can never use the loader. */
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
    /* Registered last, so hold_loader runs before `before`. That keeps the lock order: a destructor
     * that runs inside the loader may need the lock that `before` takes. */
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
    /* Loading a library linked with -ffast-math turns on flush-to-zero, so restore the mode. */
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

/* Makes a path to the descriptor `file` that the loader has never seen. Descriptors are reused, and
 * for a known path the loader returns the old library. So the path holds a serial number, with "./"
 * for a 1 bit and "/" for a 0. It has the process id, not "self", so that debuggers can open it. */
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

/* Returns the file offset of the value of the dynamic entry `tag`, or 0 if there is none. */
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

static kb_error *cannot_hold(void)
{
    return kb_errorf(KB_ERR_UNSUPPORTED, "cannot hold a library in memory: %s", strerror(errno));
}

kb_error *kb_os_image_create(kb_os_image *out)
{
    *out = (kb_os_image){memfd_create("kernbind", MFD_CLOEXEC)};
    if (out->file < 0) return cannot_hold();
    /* Skip names taken by another copy of the core, such as the TensorRT plugin's. */
    kb_os_library *taken = NULL;
    do {
        kb_os_library_close(taken);
        next_path(out->file, out->name, sizeof out->name);
    } while ((taken = kb_os_library_if_loaded(out->name)));
    return NULL;
}

kb_error *kb_os_image_fill(kb_os_image *image, kb_bytes bytes, size_t patch_offset,
                           const void *patch)
{
    size_t array_at = find_dynamic_value(bytes, DT_INIT_ARRAY),
           size_at = array_at ? find_dynamic_value(bytes, DT_INIT_ARRAYSZ) : 0;
    if (size_at)
        image->constructors = (kb_os_constructors){
            kb_number_at(bytes, array_at, 8), kb_number_at(bytes, size_at, 8) / sizeof(void *)};
    for (size_t done = 0; done < bytes.size;) {
        ssize_t size = pwrite(image->file, bytes.data + done, bytes.size - done, (off_t)done);
        if (size <= 0) return cannot_hold();
        done += (size_t)size;
    }
    return write_pointer(image->file, patch_offset, patch) &&
                   write_pointer(image->file, size_at, NULL)
               ? NULL
               : cannot_hold();
}

void kb_os_image_close(kb_os_image *image)
{
    if (image->file >= 0) close(image->file);
    image->file = -1;
}

kb_error *kb_os_library_load(kb_bytes bytes, size_t patch_offset, const void *patch,
                             kb_os_library **out, kb_os_constructors *out_constructors)
{
    kb_os_image image;
    *out = NULL;
    kb_error *err = kb_os_image_create(&image);
    if (!err) err = kb_os_image_fill(&image, bytes, patch_offset, patch);
    if (!err) err = kb_os_library_open(image.name, out);
    kb_os_image_close(&image);
    *out_constructors = image.constructors;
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

kb_os_function kb_os_symbol_for(const void *site, void *handle, const char *name)
{
    Dl_info unused;
    struct link_map *own = NULL; /* In glibc, a link map is also the library's handle. */
    if ((handle != RTLD_DEFAULT && handle != RTLD_NEXT) ||
        !dladdr1(site, &unused, (void **)&own, RTLD_DL_LINKMAP))
        return (kb_os_function)dlsym(handle, name);
    /* RTLD_DEFAULT and RTLD_NEXT depend on the caller: search the process, then its library. */
    void *found = dlsym(RTLD_DEFAULT, name);
    return (kb_os_function)(found ? found : dlsym(own, name));
}

static const struct link_map *link_map_of(kb_os_library *library)
{
    struct link_map *map = NULL;
    dlinfo(library, RTLD_DI_LINKMAP, (void *)&map);
    return map;
}

char *kb_os_library_base(kb_os_library *library) { return (char *)link_map_of(library)->l_addr; }

typedef struct mapping { /* A library's addresses in memory. */
    const void *dynamic;
    uintptr_t start, code_end, end;
    uintptr_t page;
    int protection; /* The PROT_* flags found for `page`. The caller sets `page`. */
} mapping;

static int read_mapping(struct dl_phdr_info *info, size_t size, void *context)
{
    (void)size;
    mapping *wanted = context, found = {.start = UINTPTR_MAX};
    bool is_sealed = false;
    uintptr_t mask = ~((uintptr_t)getpagesize() - 1);
    for (const ElfW(Phdr) *at = info->dlpi_phdr; at < info->dlpi_phdr + info->dlpi_phnum; at++) {
        uintptr_t start = info->dlpi_addr + at->p_vaddr, end = start + at->p_memsz;
        if (at->p_type == PT_DYNAMIC) found.dynamic = (const void *)start;
        if (at->p_type == PT_LOAD && start < found.start) found.start = start;
        if (at->p_type == PT_LOAD && end > found.end) found.end = end;
        if (at->p_type == PT_LOAD && (at->p_flags & PF_X)) found.code_end = end;
        if (wanted->page < (start & mask) || wanted->page >= end) continue;
        if (at->p_type == PT_LOAD)
            found.protection = PROT_READ | (at->p_flags & PF_W ? PROT_WRITE : 0) |
                               (at->p_flags & PF_X ? PROT_EXEC : 0);
        is_sealed |= at->p_type == PT_GNU_RELRO && wanted->page < (end & mask);
    }
    if (is_sealed) found.protection = PROT_READ; /* The loader made it read-only after binding. */
    if (found.dynamic == wanted->dynamic) *wanted = found;
    return wanted->end != 0;
}

static mapping mapping_with(const void *dynamic) /* `end` is 0 if the library is not loaded. */
{
    mapping found = {dynamic};
    enter_loader();
    dl_iterate_phdr(read_mapping, &found);
    release_loader();
    return found;
}

size_t kb_os_library_code_end(kb_os_library *library)
{
    const struct link_map *map = link_map_of(library);
    return mapping_with(map->l_ld).code_end - map->l_addr;
}

kb_bytes kb_os_library_extent(kb_os_library *library)
{
    mapping found = mapping_with(link_map_of(library)->l_ld);
    return (kb_bytes){(const unsigned char *)found.start, found.end - found.start};
}

bool kb_os_library_unload(kb_os_library *library)
{
    const void *dynamic = link_map_of(library)->l_ld;
    enter_loader();
    dlclose(library);
    bool is_gone = !mapping_with(dynamic).end;
    release_loader();
    return is_gone;
}

const char *kb_os_library_path(kb_os_library *library) { return link_map_of(library)->l_name; }

typedef struct known_library {
    const char *name;
    _Atomic(kb_os_library *) library; /* NULL until the library is first found loaded. */
} known_library;

static bool defines(known_library *known, const char *name)
{
    if (!known->library) known->library = kb_os_library_if_loaded(known->name);
    return known->library && dlsym(known->library, name);
}

bool kb_os_is_c_symbol(const char *name)
{
#if __GLIBC_PREREQ(2, 34)
    static known_library parts[] = {{"libc.so.6"}};
#else
    static known_library parts[] = {{"libpthread.so.0"}, {"libdl.so.2"}, {"librt.so.1"}};
#endif
    bool found = kb_name_in(name, "atexit at_quick_exit pthread_atfork"); /* Linked statically. */
    for (size_t i = 0; i < KB_COUNT(parts); i++) found = found || defines(&parts[i], name);
    return found;
}

bool kb_os_is_standard_symbol(const char *name)
{
    static known_library math = {"libm.so.6"}, cxx = {"libstdc++.so.6"}, omp = {"libgomp.so.1"};
    return defines(&math, name) || defines(&cxx, name) || defines(&omp, name);
}

/* Returns a spelling of `path` that is unique to the file now there, so that the loader cannot
 * return an older library for it. It holds the inode, with "./" for a 1 bit and "/" for a 0. */
static const char *spelled_from_inode(kb_arena *arena, const char *path)
{
    kb_os_stat stat;
    if (!kb_os_stat_path(path, &stat)) return path;
    kb_text spelled = kb_text_new(arena);
    kb_text_printf(&spelled, "%s/", kb_folder_of(arena, path));
    for (uint64_t bits = stat.identity; bits; bits >>= 1)
        kb_text_put(&spelled, bits & 1 ? "./" : "/");
    kb_text_put(&spelled, kb_file_name(path));
    return spelled.data;
}

static bool is_loaded(const char *name)
{
    kb_os_library *library = kb_os_library_if_loaded(name);
    kb_os_library_close(library);
    return library;
}

const char *kb_os_name_for_file(kb_arena *arena, const char *path)
{
    return is_loaded(path) ? spelled_from_inode(arena, path) : kb_copy_string(arena, path);
}

bool kb_os_file_is_loaded(kb_arena *arena, const char *path)
{
    return is_loaded(spelled_from_inode(arena, path));
}

char *kb_os_library_rename(kb_os_library *library, const char *path)
{
    struct link_map *map = (struct link_map *)link_map_of(library);
    char *name = strdup(path); /* The loader frees it. */
    return name ? __atomic_exchange_n(&map->l_name, name, __ATOMIC_RELEASE) : NULL;
}

void kb_os_library_keep_holder(const void *code)
{
    Dl_info holder;
    if (code && dladdr(code, &holder)) kb_os_library_if_loaded(holder.dli_fname);
}

bool kb_os_is_shared_symbol(const char *name)
{
    void *program = dlopen(NULL, RTLD_NOW);
    return program && dlsym(program, name);
}

/* Returns the value of the entry `tag` in a loaded library's dynamic section, or 0. */
static uintptr_t dynamic_value(const struct link_map *map, int64_t tag)
{
    for (const ElfW(Dyn) *at = map->l_ld; at->d_tag; at++)
        if (at->d_tag == tag) return at->d_un.d_val;
    return 0;
}

/* Returns the address in the entry `tag`. In a read-only dynamic section it is only an offset. */
static const void *dynamic_address(const struct link_map *map, int64_t tag)
{
    uintptr_t value = dynamic_value(map, tag);
    return (const void *)(value < map->l_addr ? map->l_addr + value : value);
}

void kb_os_library_keep_needs(kb_os_library *library)
{
    const struct link_map *map = link_map_of(library);
    for (const ElfW(Dyn) *at = map->l_ld; at->d_tag; at++) {
        if (at->d_tag != DT_NEEDED) continue;
        const char *name = (const char *)dynamic_address(map, DT_STRTAB) + at->d_un.d_val;
        if (!kb_starts_with(name, "/proc/")) kb_os_library_if_loaded(name);
    }
}

static bool binds_import(const ElfW(Rela) * relocation)
{
    uint64_t type = ELF64_R_TYPE(relocation->r_info);
#ifdef __x86_64__
    return type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT || type == R_X86_64_64;
#else
    return type == R_AARCH64_JUMP_SLOT || type == R_AARCH64_GLOB_DAT || type == R_AARCH64_ABS64;
#endif
}

kb_error *kb_os_library_patch(kb_os_library *library, size_t place, uintptr_t value)
{
    enter_loader(); /* Also stops another thread from making the page read-only mid-write. */
    const struct link_map *map = link_map_of(library);
    uintptr_t address = map->l_addr + place, page = address - address % (uintptr_t)getpagesize();
    mapping own = {map->l_ld, .page = page};
    dl_iterate_phdr(read_mapping, &own);
    size_t size = address + sizeof value - page;
    bool is_protected = !(own.protection & PROT_WRITE);
    int status = is_protected && mprotect((void *)page, size, PROT_READ | PROT_WRITE) ? errno : 0;
    if (!status && address % sizeof value) memcpy((void *)address, &value, sizeof value);
    if (!status && address % sizeof value == 0)
        __atomic_store_n((uintptr_t *)address, value, __ATOMIC_RELAXED);
    if (!status && is_protected && mprotect((void *)page, size, own.protection)) status = errno;
    release_loader();
    return status ? kb_errorf(KB_ERR_UNSUPPORTED, "cannot link the compiled code: %s",
                              strerror(status))
                  : NULL;
}

/* Runs .fini_array. The C runtime's entry destroys static objects, and does nothing when rerun. */
void kb_os_library_finish(kb_os_library *library)
{
    const struct link_map *map = link_map_of(library);
    const kb_os_function *destructors = dynamic_address(map, DT_FINI_ARRAY);
    for (size_t i = dynamic_value(map, DT_FINI_ARRAYSZ) / sizeof *destructors; i--;)
        destructors[i]();
}

bool kb_os_is_in_library(uintptr_t address)
{
    Dl_info holder;
    return dladdr((const void *)address, &holder);
}

bool kb_os_is_mapped(uintptr_t address)
{
    return !msync((void *)(address - address % (uintptr_t)getpagesize()), 1, MS_ASYNC);
}

kb_error *kb_os_library_rebind(kb_os_library *library,
                               kb_os_function (*choose)(kb_os_library *library, const char *name,
                                                        const void *context),
                               const void *context)
{
    static const int64_t tables[][2] = {{DT_RELA, DT_RELASZ}, {DT_JMPREL, DT_PLTRELSZ}};
    const struct link_map *map = link_map_of(library);
    const ElfW(Sym) *symbols = dynamic_address(map, DT_SYMTAB);
    const char *names = dynamic_address(map, DT_STRTAB);
    for (size_t i = 0; i < KB_COUNT(tables); i++) {
        const ElfW(Rela) *at = dynamic_address(map, tables[i][0]);
        for (size_t left = dynamic_value(map, tables[i][1]) / sizeof *at; left--; at++) {
            const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(at->r_info)];
            kb_os_function *slot = (kb_os_function *)(map->l_addr + at->r_offset);
            if (!binds_import(at) || symbol->st_shndx != SHN_UNDEF || !*slot ||
                ELF64_ST_TYPE(symbol->st_info) == STT_OBJECT)
                continue;
            kb_os_function function = choose(library, names + symbol->st_name, context);
            if (function) KB_TRY(kb_os_library_patch(library, at->r_offset, (uintptr_t)function));
        }
    }
    return NULL;
}

typedef struct listing { /* Never grows: a failed allocation would longjmp out of the loader. */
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
    /* Ask the loader, since it read LD_LIBRARY_PATH when the process started. Use libc's search
     * path, because libc adds no folders of its own. */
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
    /* The file may start with an index in an older format, so search for the new one. */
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

kb_error *kb_os_to_utf8(kb_arena *arena, const char *encoding, kb_bytes text, kb_bytes *out)
{
    size_t left = text.size, room = 2 * text.size;
    char *from = (char *)text.data, *start = kb_alloc(arena, room, 1), *to = start;
    enter_loader(); /* iconv loads and unloads its converters as shared libraries. */
    iconv_t converter = iconv_open("UTF-8", encoding);
    bool is_open = converter != (iconv_t)-1;
    if (is_open) iconv(converter, &from, &left, &to, &room);
    if (is_open) iconv_close(converter);
    release_loader();
    *out = (kb_bytes){(const unsigned char *)start, (size_t)(to - start)};
    if (!is_open)
        return kb_errorf(KB_ERR_COMPILE, "this system's iconv cannot read %s; save it as UTF-8",
                         encoding);
    return left
               ? kb_errorf(KB_ERR_COMPILE, "the text is not valid %s at byte %zu; save it as UTF-8",
                           encoding, text.size - left)
               : NULL;
}
