/* Copies between arrays with any strides. The kernels are PTX, so they need only the driver.
 *
 * In kernbind_copy, each thread copies one chunk (`unit` in the PTX) per step of a grid-stride
 * loop. It splits the chunk's number into an index on each axis, innermost first, so neighbouring
 * threads touch neighbouring memory on whichever side is dense. The outermost axis needs no
 * division. */
#include "backend/cuda/cuda.h"

enum { THREADS = 256, MOST_BLOCKS = 1 << 16 };

_Static_assert(sizeof(kb_strided) == 824 && offsetof(kb_strided, axes) == 32, "as the PTX has it");

static const char ptx[] =
    ".version 7.0\n"
    ".target sm_50\n"
    ".address_size 64\n"
    ".visible .entry kernbind_copy(.param .align 8 .b8 copy[824]) {\n"
    "  .reg .pred p;\n"
    "  .reg .b32 ndim, unit, left, a, b, c;\n"
    "  .reg .b64 to, from, count, i, width, axis, rest, index, length, step, x, y;\n"
    "  ld.param.u64 count, [copy+16];\n"
    "  ld.param.u32 ndim, [copy+24];\n"
    "  ld.param.u32 unit, [copy+28];\n"
    "  mov.u32 a, %ctaid.x; mov.u32 b, %ntid.x; mov.u32 c, %tid.x;\n"
    "  mad.lo.u32 a, a, b, c; cvt.u64.u32 i, a;\n"
    "  mov.u32 a, %nctaid.x; mul.wide.u32 width, a, b;\n"
    "UNIT:\n"
    "  setp.ge.u64 p, i, count; @p ret;\n"
    "  ld.param.u64 to, [copy]; ld.param.u64 from, [copy+8];\n"
    "  mov.u64 axis, copy; mov.u64 rest, i; mov.u32 left, ndim;\n"
    "AXIS:\n"
    "  mov.u64 index, rest;\n"
    "  sub.u32 left, left, 1; setp.eq.u32 p, left, 0; @p bra MOVE;\n"
    "  ld.param.u64 length, [axis+32];\n"
    "  div.u64 rest, index, length;\n"
    "  mul.lo.u64 x, rest, length; sub.u64 index, index, x;\n"
    "MOVE:\n"
    "  ld.param.u64 step, [axis+40]; mad.lo.u64 to, index, step, to;\n"
    "  ld.param.u64 step, [axis+48]; mad.lo.u64 from, index, step, from;\n"
    "  add.u64 axis, axis, 24; @!p bra AXIS;\n"
    "  setp.eq.u32 p, unit, 1; @p ld.u8 a, [from]; @p st.u8 [to], a;\n"
    "  setp.eq.u32 p, unit, 2; @p ld.u16 a, [from]; @p st.u16 [to], a;\n"
    "  setp.eq.u32 p, unit, 4; @p ld.u32 a, [from]; @p st.u32 [to], a;\n"
    "  setp.eq.u32 p, unit, 8; @p ld.u64 x, [from]; @p st.u64 [to], x;\n"
    "  setp.eq.u32 p, unit, 16; @p ld.v2.u64 {x, y}, [from]; @p st.v2.u64 [to], {x, y};\n"
    "  add.u64 i, i, width; bra UNIT;\n"
    "}\n"
    ".visible .entry kernbind_restore(.param .u64 to_, .param .u64 from_, .param .u64 count_,\n"
    "                                 .param .u64 unit_, .param .u64 flag_) {\n"
    "  .reg .pred p, wide;\n"
    "  .reg .b32 a, b, c;\n"
    "  .reg .b64 to, from, count, unit, flag, i, width, x, y;\n"
    "  ld.param.u64 to, [to_]; ld.param.u64 from, [from_]; ld.param.u64 count, [count_];\n"
    "  ld.param.u64 unit, [unit_]; ld.param.u64 flag, [flag_]; setp.eq.u64 wide, unit, 4;\n"
    "  mov.u32 a, %ctaid.x; mov.u32 b, %ntid.x; mov.u32 c, %tid.x;\n"
    "  mad.lo.u32 a, a, b, c; cvt.u64.u32 i, a;\n"
    "  mov.u32 a, %nctaid.x; mul.wide.u32 width, a, b;\n"
    "UNIT:\n"
    "  setp.ge.u64 p, i, count; @p ret;\n"
    "  mad.lo.u64 x, i, unit, to; mad.lo.u64 y, i, unit, from; add.u64 i, i, width;\n"
    "  @wide ld.u32 a, [x]; @wide ld.u32 b, [y]; @!wide ld.u8 a, [x]; @!wide ld.u8 b, [y];\n"
    "  setp.eq.u32 p, a, b; @p bra UNIT;\n"
    "  @wide st.u32 [x], b; @!wide st.u8 [x], b; st.u32 [flag], 1; bra UNIT;\n"
    "}\n";

enum { COPY, RESTORE, KERNEL_COUNT };

static kb_os_mutex mutex;
static void *library; /* Loaded once for all devices, and never unloaded. */
static _Atomic(void *) functions[KB_MAX_GPUS][KERNEL_COUNT];

KB_COLD static kb_error *load(int ordinal, int which, void **out_function)
{
    void *kernel = NULL;
    int mode = kb_cuda_relax_capture(), status = 0;
    kb_os_lock(&mutex);
    if (!library) status = kb_cuda.library_load(&library, ptx, NULL, NULL, 0, NULL, NULL, 0);
    if (status) library = NULL;
    if (!status)
        status = kb_cuda.library_kernel(&kernel, library,
                                        which == COPY ? "kernbind_copy" : "kernbind_restore");
    if (!status) status = kb_cuda.kernel_function(out_function, kernel);
    if (!status) atomic_store(&functions[ordinal][which], *out_function);
    kb_os_unlock(&mutex);
    kb_cuda_restore_capture(mode);
    return kb_cuda_check(status, "loading the kernel that copies arrays");
}

static kb_error *launch(const kb_scope *scope, int which, uint64_t count, void **args)
{
    void *function = atomic_load(&functions[scope->ordinal][which]);
    if (!function) KB_TRY(load(scope->ordinal, which, &function));
    uint64_t blocks = (count + THREADS - 1) / THREADS;
    return kb_cuda_check(kb_cuda.launch(function,
                                        blocks < MOST_BLOCKS ? (unsigned)blocks : MOST_BLOCKS, 1, 1,
                                        THREADS, 1, 1, 0, scope->stream, args, NULL),
                         "a copy");
}

kb_error *kb_cuda_copy_strided(const kb_scope *scope, const kb_strided *copy)
{
    return launch(scope, COPY, copy->count, (void *[]){(void *)copy});
}

kb_error *kb_cuda_restore_memory(const kb_scope *scope, void *to, const void *saved, size_t size,
                                 void *flag)
{
    uint64_t unit = ((uintptr_t)to | (uintptr_t)saved | size) % 4 ? 1 : 4, count = size / unit;
    return launch(scope, RESTORE, count,
                  (void *[]){(void *)&to, (void *)&saved, &count, &unit, (void *)&flag});
}
