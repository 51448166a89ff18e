/* Why the loader would refuse a library, and what to do about it. */
#include "prebuilt/prebuilt.h"
#include "reflect/demangle.h"
#include "reflect/type.h"

enum { MAX_SYMBOLS = 12, MAX_NEIGHBOURS = 64 };

typedef KB_LIST(const kb_shared_file *) files;

typedef struct diagnosis {
    kb_prebuilt *library;
    kb_arena *arena;
    files linked;     /* The library, and those of its dependencies that were found. */
    files neighbours; /* The other libraries in its folder, read at first use. */
    bool has_neighbours;
    kb_strings problems;
} diagnosis;

static const char *where_to_get(kb_arena *arena, const char *name)
{
    static const char *const known[][2] = {
        {"libcuda.so* libnvidia-*",
         "It is part of NVIDIA's driver: install that, or give the container the GPU."},
        {"libtorch* libc10*", "It is part of PyTorch: import torch first."},
        {"libtensorflow*", "It is part of TensorFlow: import tensorflow first."},
        {"libnvinfer*", "It is part of TensorRT: import tensorrt first."},
        {"libpython*", "It is Python's own library, of the version in its name."},
        {"libstdc++* libc++* libgomp* libomp* libgfortran* libasan*",
         "It is a compiler's runtime library: install that compiler's package for it."}};
    for (size_t i = 0; i < KB_COUNT(known); i++)
        if (kb_name_in(name, known[i][0])) return known[i][1];
    const char *stem = kb_nvidia_stem(arena, name);
    return stem ? kb_format(arena,
                            "It is NVIDIA's %s, of the version in its name: install that CUDA "
                            "toolkit, or NVIDIA's pip package, which kb.load also finds.",
                            kb_equal(stem, "cudart") ? "CUDA runtime" : stem)
                : NULL;
}

/* Returns the path of another installed version of the library `name`, or NULL. */
static const char *other_version(kb_arena *arena, const char *name)
{
    const char *suffix = strstr(name, ".so.");
    kb_strings indexed = suffix ? kb_os_indexed_libraries(arena) : (kb_strings){0};
    KB_EACH (path, indexed)
        if (!strncmp(kb_file_name(*path), name, (size_t)(suffix - name) + 4)) return *path;
    return NULL;
}

static bool is_in_library_path(kb_arena *arena, const char *name)
{
    kb_strings folders = kb_split(arena, kb_os_variable("LD_LIBRARY_PATH"), ':');
    KB_EACH (folder, folders)
        if (kb_os_is_file(kb_format(arena, "%s/%s", *folder, name))) return true;
    return false;
}

static void explain_missing(diagnosis *q, const kb_shared_file *need)
{
    kb_arena *arena = q->arena;
    kb_text text = kb_text_new(arena);
    kb_text_printf(&text, "missing library %s, which %s needs", need->name, need->needed_by->name);
    const char *advice = where_to_get(arena, need->name), *other = other_version(arena, need->name),
               *folder = kb_folder_of(arena, need->needed_by->path);
    if (advice) kb_text_printf(&text, "\n  %s", advice);
    if (other) kb_text_printf(&text, "\n  %s is a different version, and will not work.", other);
    if (kb_os_is_file(kb_format(arena, "%s/%s", folder, need->name)))
        kb_text_printf(&text,
                       "\n  A file of that name is in %s, where the loader looks only if %s is "
                       "linked with -Wl,-rpath,'$ORIGIN'.",
                       folder, need->needed_by->name);
    kb_text_put(
        &text,
        is_in_library_path(arena, need->name)
            ? "\n  LD_LIBRARY_PATH has it, but counts only as it was when the process started."
            : "\n  Put its folder in LD_LIBRARY_PATH before the process starts.");
    KB_EACH (place, need->searched)
        kb_text_printf(&text, "%s\n    %s", place == need->searched.items ? "\n  Looked in:" : "",
                       *place);
    KB_APPEND(arena, q->problems, text.data);
}

static void explain_versions(diagnosis *q, const kb_shared_file *user)
{
    KB_EACH (version, user->dynamic.needed_versions)
        KB_EACH (need, q->linked) {
            const kb_dynamic *offer = &(*need)->dynamic;
            if (!kb_equal(offer->soname ? offer->soname : (*need)->name, version->library))
                continue;
            bool found = !offer->versions.count;
            KB_EACH (name, offer->versions) found |= kb_equal(*name, version->name);
            if (found) continue;
            KB_APPEND(q->arena, q->problems,
                      kb_format(q->arena,
                                "missing version %s of %s, which %s needs\n  It was built against "
                                "a newer %s. Upgrade that file, or rebuild on this system.",
                                version->name, version->library, user->name, (*need)->path));
        }
}

static const kb_shared_file *exporter(const files *among, const char *symbol)
{
    KB_EACH (file, *among)
        if ((*file)->is_read && kb_map_get(&(*file)->exports, symbol)) return *file;
    return NULL;
}

static const files *neighbours(diagnosis *q)
{
    if (q->has_neighbours) return &q->neighbours;
    q->has_neighbours = true;
    const char *folder = kb_folder_of(q->arena, q->library->file.path);
    kb_strings names = kb_os_list_folder(q->arena, folder);
    KB_EACH (name, names) {
        if (!strstr(*name, ".so") || q->neighbours.count == MAX_NEIGHBOURS) continue;
        kb_shared_file *file =
            KB_MAKE(q->arena, kb_shared_file, *name, kb_format(q->arena, "%s/%s", folder, *name));
        kb_error_free(kb_prebuilt_read(q->library, file));
        KB_APPEND(q->arena, q->neighbours, file);
    }
    return &q->neighbours;
}

static const char *without_abi(kb_arena *arena, const char *text)
{
    return kb_replaced(arena, text, "__cxx11::", "");
}

typedef struct missing_symbol {
    const char *symbol;
    kb_demangled name;
    const kb_shared_file *user;
} missing_symbol;

/* Returns advice if `symbol` differs from the missing symbol only in linkage or ABI; else NULL. */
static const char *near_miss(kb_arena *arena, const missing_symbol *w, const kb_shared_file *file,
                             const char *symbol, const kb_demangled *name)
{
    const char *user = w->user->name;
    if (!kb_starts_with(symbol, "_Z"))
        return kb_format(arena,
                         "%s defines it with C linkage, but %s was compiled against a C++ "
                         "declaration. Declare it extern \"C\" there.",
                         file->name, user);
    if (!kb_starts_with(w->symbol, "_Z"))
        return kb_format(arena,
                         "%s defines it with C++ linkage, as %s, but %s calls it as C. Define it "
                         "extern \"C\".",
                         file->name, name->text, user);
    bool wants_new = strstr(w->symbol, "cxx11"), has_new = strstr(symbol, "cxx11");
    if (wants_new == has_new ||
        !kb_equal(without_abi(arena, w->name.text), without_abi(arena, name->text)))
        return NULL;
    return kb_format(arena,
                     "%s defines it for the %s ABI of std::string, and %s was compiled for the %s "
                     "one. Compile %s with -D_GLIBCXX_USE_CXX11_ABI=%d.",
                     file->name, has_new ? "new" : "old", user, wants_new ? "new" : "old", user,
                     has_new);
}

static const char *explain_same_name(diagnosis *q, const missing_symbol *w, const files *among)
{
    kb_arena *arena = q->arena;
    const char *name = without_abi(arena, w->name.name), *own = kb_unqualified(name);
    if (w->name.is_special) own = ""; /* A constructor's or operator's symbol lacks its name. */
    kb_text others = kb_text_new(arena);
    size_t count = 0;
    KB_EACH (file, *among)
        KB_EACH (symbol, (*file)->elf.dynamic_symbols) {
            kb_demangled found;
            if (!symbol->section || !strstr(symbol->name, own) ||
                (!*own && strncmp(symbol->name, w->symbol, 6) != 0))
                continue;
            kb_demangle(arena, symbol->name, &found);
            if (!kb_equal(without_abi(arena, found.name), name)) continue;
            const char *cause = near_miss(arena, w, *file, symbol->name, &found);
            if (cause) return cause;
            if (count++ < MAX_SYMBOLS)
                kb_text_printf(&others, "\n    %s, in %s", found.text, (*file)->name);
        }
    if (!count) return NULL;
    return kb_format(
        arena, "%s:%s",
        w->name.result
            ? "That instance was never made. Instantiate it where the template is defined. "
              "These instances exist"
            : "It is defined with another signature, so a header does not match its library",
        others.data);
}

static const char *hidden_definition(const diagnosis *q, const char *symbol)
{
    KB_EACH (file, q->linked)
        if (kb_elf_symbol_named(*file == &q->library->file ? &q->library->debug : &(*file)->elf,
                                symbol))
            return kb_format(q->arena,
                             "%s defines it, but does not export it. It is static, or hidden by "
                             "-fvisibility or a version script.",
                             (*file)->name);
    return NULL;
}

static const char *explain_by_prefix(const diagnosis *q, const missing_symbol *w)
{
    static const char *const prefixes[][3] = {
        {"cublasLt*", "libcublasLt*", "-lcublasLt"},
        {"cublas*", "libcublas.*", "-lcublas"},
        {"cufft*", "libcufft*", "-lcufft"},
        {"curand*", "libcurand*", "-lcurand"},
        {"cusolver*", "libcusolver*", "-lcusolver"},
        {"cusparse*", "libcusparse*", "-lcusparse"},
        {"cudnn*", "libcudnn*", "-lcudnn"},
        {"nccl*", "libnccl*", "-lnccl"},
        {"nvrtc*", "libnvrtc*", "-lnvrtc"},
        {"cuda* __cuda*", "libcudart*", "-lcudart"},
        {"cuInit cuCtx* cuDevice* cuLaunch* cuMem* cuModule* cuStream* cuTensorMap*", "libcuda.*",
         "-lcuda"},
        {"GOMP_* omp_* __kmpc_*", "libgomp* libomp*", "-fopenmp"},
        {"at::* c10::* torch::*", "libtorch* libc10*", "-ltorch_cpu -lc10"},
        {"tensorflow::* tsl::*", "libtensorflow*", "-ltensorflow_framework"},
        {"std::* __cxa_* __gxx_* operator*", "libstdc++* libc++*", "-lstdc++"}};
    for (size_t i = 0; i < KB_COUNT(prefixes); i++) {
        if (!kb_name_in(w->name.name, prefixes[i][0])) continue;
        KB_EACH (file, q->linked)
            if (kb_name_in((*file)->name, prefixes[i][1]))
                return kb_format(q->arena, "It was built against another version of %s.",
                                 (*file)->path);
        return kb_format(q->arena,
                         "Its name belongs to a library that is not linked. Link %s with %s.",
                         w->user->name, prefixes[i][2]);
    }
    return NULL;
}

static const char *cause_of(diagnosis *q, const missing_symbol *w)
{
    if (kb_starts_with(w->symbol, "__cudaRegisterLinkedBinary"))
        return "Its device code was compiled with -rdc=true and never linked. Link with nvcc, or "
               "add the object that nvcc -dlink makes.";
    const char *cause = hidden_definition(q, w->symbol);
    const kb_shared_file *unlinked = cause ? NULL : exporter(neighbours(q), w->symbol);
    if (unlinked)
        return kb_format(q->arena,
                         "%s defines it, but is not linked. Link %s with that, or give its path in "
                         "libraries=.",
                         unlinked->path, w->user->name);
    if (!cause) cause = explain_same_name(q, w, &q->linked);
    if (!cause) cause = explain_by_prefix(q, w);
    if (!cause) cause = explain_same_name(q, w, neighbours(q));
    if (cause) return cause;
    if (kb_name_in(w->symbol, "_ZTV* _ZTI*"))
        return "It is defined nowhere. Compilers emit it with the class's first virtual function "
               "that is not inline, so define that function.";
    if (w->name.result)
        return "It is defined nowhere. Instantiate it where the template is defined.";
    return "It is defined nowhere in the linked libraries or in the library's folder. Link the "
           "library that defines it, or give that library's path in libraries=.";
}

static void explain_symbols(diagnosis *q)
{
    size_t count = 0;
    KB_EACH (user, q->linked)
        KB_EACH (symbol, (*user)->elf.dynamic_symbols) {
            if (symbol->section || symbol->binding != STB_GLOBAL ||
                exporter(&q->linked, symbol->name) || kb_os_is_shared_symbol(symbol->name) ||
                count++ >= MAX_SYMBOLS)
                continue;
            missing_symbol w = {symbol->name, .user = *user};
            bool is_mangled = kb_demangle(q->arena, w.symbol, &w.name);
            KB_APPEND(q->arena, q->problems,
                      kb_format(q->arena, "undefined symbol %s%s, which %s needs\n  %s",
                                w.name.text,
                                is_mangled ? kb_format(q->arena, " (%s)", w.symbol) : "",
                                w.user->name, cause_of(q, &w)));
        }
    if (count > MAX_SYMBOLS)
        KB_APPEND(q->arena, q->problems,
                  kb_format(q->arena, "%zu more undefined symbols", count - MAX_SYMBOLS));
}

kb_strings kb_prebuilt_problems(kb_prebuilt *library)
{
    diagnosis q = {library, library->arena};
    KB_APPEND(q.arena, q.linked, &library->file);
    KB_EACH (need, library->needs) {
        if ((*need)->path)
            KB_APPEND(q.arena, q.linked, *need);
        else
            explain_missing(&q, *need);
    }
    KB_EACH (user, q.linked) explain_versions(&q, *user);
    /* A missing library or version also leaves symbols undefined, so list those only otherwise. */
    if (!q.problems.count) explain_symbols(&q);
    return q.problems;
}
