/* Puts back what CUDA 13 removed, for a source that does not compile without it. A pickle's source
 * is compiled again, and must not stop running on the CPU because the installed CUDA is newer. */
#include "compile/emulated/emulated.h"

/* In the order in which guest/emulated/runtime/device.h writes them. */
static const char REMOVED_PROPERTIES[] =
    "clockRate memoryClockRate computeMode deviceOverlap kernelExecTimeoutEnabled "
    "singleToDoublePrecisionPerfRatio cooperativeMultiDeviceLaunch maxTexture1DLinear";
static const char OTHER_SIGNS[] =
    "cudaThreadSynchronize cudaThreadExit cudaMemPrefetchAsync cudaMemAdvise cudaMemLocation "
    "CooperativeMultiDeviceLaunch cub::Sum cub::Max cub::Min cub::Equality cub::Inequality \"cub\"";

bool kb_asks_for_cuda_12(kb_arena *arena, const char *message)
{
    kb_strings signs = {0};
    kb_split_words(arena, REMOVED_PROPERTIES, &signs);
    kb_split_words(arena, OTHER_SIGNS, &signs);
    KB_EACH (sign, signs)
        if (strstr(message, *sign)) return true;
    return false;
}

/* Returns driver_types.h with the removed members over cudaDeviceProp's `reserved`; or NULL. */
static const char *with_properties(kb_arena *arena, const char *text)
{
    const char *start = strstr(text, " cudaDeviceProp\n"),
               *end = start ? strstr(start, "\n};") : NULL,
               *member = end ? strstr(start, " reserved[") : NULL;
    if (!member || member > end || strstr(text, " clockRate;")) return NULL;
    const char *after = strchr(member, ';') + 1;
    while (member[-1] != '\n') member--;
    return kb_format(arena, "%.*sunion { %.*s struct { int %s; }; };%s", (int)(member - text), text,
                     (int)(after - member), member,
                     kb_replaced(arena, REMOVED_PROPERTIES, " ", ", "), after);
}

/* The patched header is read first, and its include guard then keeps the real one out. */
kb_error *kb_emulated_provide_cuda_12(kb_host_build *build, const kb_strings *folders)
{
    static const char *const entries[] = {"cuda_runtime.h", "cuda_runtime_api.h"};
    kb_job *job = build->job;
    const char *folder =
        job->needs_cuda_12 ? kb_folder_with(job->arena, folders, "driver_types.h") : NULL;
    if (!folder) return NULL;
    kb_bytes text;
    KB_TRY(kb_os_read(job->arena, kb_format(job->arena, "%s/driver_types.h", folder), SIZE_MAX / 4,
                      &text));
    const char *patched = with_properties(job->arena, (const char *)text.data);
    if (!patched) return NULL;
    kb_add_words(job, &build->include_flags, "-I cuda_12");
    for (size_t i = 0; i < KB_COUNT(entries); i++)
        KB_TRY(kb_job_write(job, kb_format(job->arena, "cuda_12/%s", entries[i]),
                            kb_format(job->arena,
                                      "#include \"driver_types.h\"\n#include_next <%s>\n"
                                      "#include <kb_runtime_12.h>\n",
                                      entries[i])));
    return kb_job_write(job, "cuda_12/driver_types.h", patched);
}
