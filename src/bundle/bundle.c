#include "bundle/bundle.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/os.h"
#include "bundle/codec.h"

enum { VERSION = 1 };

bool kb_is_bundle_file(const char *path)
{
    return kb_ends_with(path, ".kb") || /* The 10th byte is 0, so no text matches. */
           (!kb_ends_with(path, ".cu") && kb_os_file_starts_with(path, KB_BUNDLE_MAGIC "\1", 10));
}

static void code_heading(kb_codec *codec, kb_bundle *bundle, size_t *count)
{
    kb_codec_string(codec, &bundle->name);
    kb_codec_string(codec, &bundle->machine);
    kb_codec_hash(codec, &bundle->identity);
    kb_codec_hash(codec, &bundle->code);
    KB_CODE_NUMBER(codec, *count);
}

kb_bytes kb_bundle_write(kb_arena *arena, kb_bundle *bundle)
{
    kb_text binaries = kb_text_new(arena);
    KB_EACH (binary, bundle->binaries) {
        kb_bytes bytes = kb_binary_write(arena, binary);
        kb_text_add(&binaries, bytes.data, bytes.size);
    }
    bundle->code = kb_hash_bytes(binaries.data, binaries.size);
    kb_codec codec = kb_codec_writer(arena);
    code_heading(&codec, bundle, &bundle->binaries.count);
    kb_codec_seal(&codec, KB_BUNDLE_MAGIC, VERSION);
    kb_text_add(&codec.out, binaries.data, binaries.size);
    return (kb_bytes){(const unsigned char *)codec.out.data, codec.out.size};
}

kb_error *kb_bundle_read(kb_arena *arena, kb_bytes bytes, kb_bundle *out)
{
    kb_codec codec;
    size_t count = 0;
    *out = (kb_bundle){0};
    KB_TRY(kb_codec_open(arena, &bytes, KB_BUNDLE_MAGIC, VERSION, &codec));
    code_heading(&codec, out, &count);
    while (bytes.size && out->binaries.count < count)
        KB_TRY(kb_binary_read(arena, &bytes, KB_PUSH(arena, out->binaries)));
    if (codec.in.failed || !count || out->binaries.count < count)
        return kb_errorf(KB_ERR_VALUE, "it is damaged: it is cut short");
    return bytes.size ? kb_errorf(KB_ERR_VALUE, "it is damaged: bytes follow its end") : NULL;
}

kb_strings kb_bundle_targets(kb_arena *arena, const kb_bundle *bundle)
{
    kb_strings names = {0};
    KB_EACH (binary, bundle->binaries) kb_split_words(arena, binary->target, &names);
    return names;
}

bool kb_gpu_target_named(kb_arena *arena, const char *spelling, const char **out)
{
    static const char digits[] = "0123456789";
    const char *at = spelling + (kb_starts_with(spelling, "sm_") ? strlen("sm_") : 0);
    size_t major = strspn(at, digits), minor = at[major] == '.' && strspn(at + major + 1, digits);
    const char *rest = at + major + 2 * minor;
    *out = kb_format(arena, "sm_%.*s%.*s", (int)major, at, (int)minor, rest - minor);
    if (major + minor < 2 || major + minor > 3 || *at == '0') return false;
    return !*rest ||
           (kb_equal(rest, "a") && kb_capability_stands_alone(kb_target_capability(*out)));
}

int kb_target_capability(const char *name)
{
    return kb_name_in(name, "sm_* compute_*") ? (int)strtol(strchr(name, '_') + 1, NULL, 10) : 0;
}

kb_dotted kb_version_text(int cuda_version)
{
    kb_dotted dotted;
    snprintf(dotted.text, sizeof dotted.text, "%d.%d", cuda_version / 1000,
             cuda_version % 1000 / 10);
    return dotted;
}

bool kb_driver_runs(int driver, int cuda_version, bool is_ptx)
{
    if (cuda_version == 12060) cuda_version = 12050; /* 12.6 writes the same PTX version as 12.5. */
    return !driver || (is_ptx ? cuda_version <= driver : cuda_version / 1000 <= driver / 1000);
}

/* Scores how well code for `name` suits the target. Higher is better, and 0 cannot run. */
static int fit(const char *name, const kb_target *target)
{
    enum { NEEDS_NO_COMPILING = 10000 };
    if (!target->is_gpu)
        return kb_name_in(name, KB_EMULATED_TARGET " " KB_MACHINE) +
               2 * (kb_equal(name, KB_MACHINE "+avx2") && kb_os_has_avx2());
    int own = kb_target_capability(name), wanted = kb_target_capability(target->name);
    if (own > wanted) return 0;
    if (kb_target_is_ptx(name)) return own;
    bool runs = own == wanted || (own / 10 == wanted / 10 && !kb_capability_stands_alone(own));
    return runs ? NEEDS_NO_COMPILING + own : 0;
}

static kb_error *lacks(kb_arena *arena, const kb_bundle *bundle, const kb_target *target)
{
    kb_strings names = kb_bundle_targets(arena, bundle);
    const char *list = kb_joined(arena, &names, ", ");
    if (!target->is_gpu)
        return kb_errorf(KB_ERR_UNSUPPORTED,
                         "it has no code for the CPU (" KB_MACHINE "), only for %s; run it on a "
                         "GPU, or build it again with cpu among its architectures",
                         list);
    bool has_cpu = false;
    KB_EACH (name, names) has_cpu |= fit(*name, &(kb_target){0}) > 0;
    return kb_errorf(KB_ERR_UNSUPPORTED,
                     "it has no code for %s, only for %s; build it again with %d among its "
                     "architectures%s",
                     target->name, list, kb_target_capability(target->name),
                     has_cpu ? ", or use host arrays with device=\"cpu\"" : "");
}

static kb_error *too_new(const kb_binary *binary, const kb_target *target)
{
    kb_dotted built = kb_version_text(binary->cuda_version), runs = kb_version_text(target->driver);
    if (kb_driver_runs(target->driver, binary->cuda_version, false))
        return kb_errorf(KB_ERR_UNSUPPORTED,
                         "for %s it has only PTX from CUDA %s, and the driver compiles PTX only up "
                         "to CUDA %s; update the driver, or build it again with %d among its "
                         "architectures",
                         target->name, built.text, runs.text, kb_target_capability(target->name));
    return kb_errorf(KB_ERR_UNSUPPORTED,
                     "it was built with CUDA %d, and the driver runs only CUDA %d; update the "
                     "driver, or build it again with the driver's version of CUDA",
                     binary->cuda_version / 1000, target->driver / 1000);
}

kb_error *kb_bundle_choose(kb_arena *arena, const kb_bundle *bundle, const kb_target *target,
                           const kb_binary **out)
{
    const kb_binary *chosen = NULL, *beyond_driver = NULL;
    int best = 0;
    KB_EACH (binary, bundle->binaries) {
        kb_strings names = {0};
        kb_split_words(arena, binary->target, &names);
        KB_EACH (name, names) {
            if (fit(*name, target) <= best) continue;
            if (!kb_driver_runs(target->driver, binary->cuda_version, kb_target_is_ptx(*name))) {
                beyond_driver = binary;
                continue;
            }
            best = fit(*name, target);
            chosen = binary;
        }
    }
    if (!chosen)
        return beyond_driver ? too_new(beyond_driver, target) : lacks(arena, bundle, target);
    if (chosen->library.size && !kb_equal(bundle->machine, KB_MACHINE))
        return kb_errorf(KB_ERR_UNSUPPORTED,
                         "its host code is for %s; build it again on " KB_MACHINE, bundle->machine);
    *out = chosen;
    return NULL;
}
