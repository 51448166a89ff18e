/* TensorFlow's dtypes, and their names. */
#include "opdef/opdef.h"

enum {
#define X(name, number, ...) DT_##name = number,
    KB_TF_DTYPES(X)
#undef X
};

static const struct {
    const char *enumerator, *in_python, *in_spec;
    int guest;
} dtypes[] = {
#define X(name, number, in_python, in_spec, guest) \
    [number] = {"DT_" #name, in_python, in_spec, guest},
    KB_TF_DTYPES(X)
#undef X
};

enum { END = KB_COUNT(dtypes) };

int kb_tf_dtype_named(const char *name)
{
    for (int i = 1; i < END; i++)
        if (kb_equal(name, dtypes[i].in_python) || kb_equal(name, dtypes[i].in_spec)) return i;
    return kb_equal(name, "complex") ? DT_COMPLEX64 : 0;
}

int kb_tf_dtype_of_enumerator(const char *name)
{
    for (int i = 1; i < END; i++)
        if (kb_equal(name, dtypes[i].enumerator)) return i;
    return 0;
}

int kb_tf_dtype_of_tensor(const kb_guest_tensor *tensor)
{
    for (int i = 1; i < END; i++)
        if (tensor->dtype == dtypes[i].guest) return i;
    return 0;
}

const char *kb_tf_dtype_name(int dtype) { return dtype ? dtypes[dtype].in_python : "unknown"; }

bool kb_tf_dtype_is_supported(int dtype) { return dtype && dtypes[dtype].guest >= 0; }

kb_dtype_set kb_tf_dtypes_named(const char *name)
{
    const kb_dtype_set quantized =
        1 << DT_QINT8 | 1 << DT_QUINT8 | 1 << DT_QINT16 | 1 << DT_QUINT16 | 1 << DT_QINT32;
    const kb_dtype_set real = 1 << DT_FLOAT | 1 << DT_DOUBLE | 1 << DT_HALF | 1 << DT_BFLOAT16 |
                              1 << DT_INT8 | 1 << DT_INT16 | 1 << DT_INT32 | 1 << DT_INT64 |
                              1 << DT_UINT8 | 1 << DT_UINT16 | 1 << DT_UINT32 | 1 << DT_UINT64;
    if (kb_equal(name, "quantizedtype")) return quantized;
    if (kb_name_in(name, "realnumbertype realnumerictype")) return real;
    if (kb_name_in(name, "numbertype numerictype"))
        return real | quantized | 1 << DT_COMPLEX64 | 1 << DT_COMPLEX128;
    int dtype = kb_tf_dtype_named(name);
    return dtype ? (kb_dtype_set)1 << dtype : 0;
}

kb_strings kb_tf_dtype_names(kb_arena *arena, kb_dtype_set set)
{
    kb_strings names = {0};
    for (int i = 1; i < END; i++)
        if (set >> i & 1 && kb_tf_dtype_is_supported(i))
            KB_APPEND(arena, names, dtypes[i].in_python);
    return names;
}
