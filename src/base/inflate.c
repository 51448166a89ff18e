#include "base/inflate.h"

#include "base/os.h"

/* zlib is loaded at run time, so that kernbind builds without zlib's headers or library. */
typedef int uncompress_function(unsigned char *to, unsigned long *size, const unsigned char *from,
                                unsigned long from_size);

kb_error *kb_inflate(kb_arena *arena, kb_bytes stream, uint64_t size, kb_bytes *out)
{
    enum { MOST_RATIO = 1032 }; /* The best compression ratio that the format allows. */
    unsigned char *bytes = size / MOST_RATIO <= stream.size ? kb_alloc(arena, size + 1, 1) : NULL;
    kb_os_library *zlib;
    KB_TRY(kb_os_library_open("libz.so.1", &zlib));
    uncompress_function *uncompress =
        (uncompress_function *)kb_os_library_symbol(zlib, "uncompress");
    unsigned long found = size;
    bool is_whole = bytes && uncompress && !uncompress(bytes, &found, stream.data, stream.size);
    kb_os_library_close(zlib);
    if (!is_whole || found != size) return kb_errorf(KB_ERR_VALUE, "it is damaged");
    *out = (kb_bytes){bytes, size};
    return NULL;
}
