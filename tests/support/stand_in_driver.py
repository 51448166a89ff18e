"""A stand-in for NVIDIA's driver, whose GPUs run nothing. Tests use it through `with_stand_in`.

It reads two environment variables:

STAND_IN_VERSION  the CUDA version of the driver, such as 12040; by default, newer than any compiler
STAND_IN_GPUS     each GPU's compute capability, such as "75 120"; by default "90 90"
"""

import re

from support.paths import ROOT
from support.projects import make_library

KERNEL = "__global__ void k() {}"

# The driver logs each call as "name:mode", with the thread's capture mode: 0 is the default
# (global), 1 is thread-local and 2 is relaxed.
DRIVER = r"""
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    char calls[1 << 20], failing[64];
    int failure;
    long launched, launched_in;
    static __thread long context;
    static __thread int mode;
    static int note(const char *name) {
        sprintf(calls + strlen(calls), "%s:%d ", name, mode);
        return strcmp(name, failing) ? 0 : failure;
    }
    static char *setting(const char *name, char *usual) { return getenv(name) ?: usual; }
    static int capability(int device) {  // 0 past the last GPU.
        char *rest = setting("STAND_IN_GPUS", "90 90");
        while (device--) strtol(rest, &rest, 10);
        return atoi(rest);
    }
    static int count(void) { int n = 0; while (capability(n)) n++; return n; }
    #define GIVE(value) { *out = value; return note(__func__); }
    int cuInit(void) { return count() ? note(__func__) : 100; }
    int cuDriverGetVersion(int *out) GIVE(atoi(setting("STAND_IN_VERSION", "99000")))
    int cuDeviceGetCount(int *out) GIVE(count())
    int cuDeviceGet(int *out, int i) GIVE(i)
    int cuDeviceGetName(char *out) { strcpy(out, "Stand-in"); return note(__func__); }
    int cuDeviceGetAttribute(int *out, int i, int device)
        GIVE(i == 75 ? capability(device) / 10 : i == 76 ? capability(device) % 10 : 1024)
    int opened;  // A bit for each GPU that has a context.
    int cuDevicePrimaryCtxRetain(long *out, int gpu) { opened |= 1 << gpu; GIVE(100 + gpu) }
    int cuDevicePrimaryCtxGetState(int device, int *flags, int *out) GIVE(opened >> device & 1)
    int cuCtxGetCurrent(long *out) GIVE(context)
    int cuCtxSetCurrent(long next) { context = next; return 0; }
    int cuMemGetInfo_v2(long *left, long *out) GIVE(*left = 1L << 30)
    int cuMemAlloc_v2(void **out, long size) GIVE(malloc(size))
    int cuGetProcAddress_v2(const char *name, void **out) GIVE(cuMemAlloc_v2)
    int cuPointerGetAttribute(int *out) GIVE(1)
    int cuStreamCreate(long *out) GIVE(10)
    int cuStreamIsCapturing(long stream, int *out) GIVE(stream == 77)
    int cuStreamGetCaptureInfo_v2(long stream, int *status, long *id, long *out) GIVE(50)
    static void (*destructor)(void *), *user_data;
    int cuUserObjectCreate(long *out, void *data, void (*destroy)(void *)) {
        destructor = destroy, user_data = data;
        return note(__func__);
    }
    void destroy_graph(void) { destructor(user_data); }
    int cuEventCreate(long *out) GIVE(20)
    int cuEventElapsedTime_v2(float *out) GIVE(1000)
    int cuArrayCreate_v2(long *out) GIVE(25)
    int cuTexObjectCreate(long *out) { static long last; GIVE(++last) }
    int cuGraphInstantiateWithFlags(long *out) GIVE(30)
    // A library, its kernels and their functions are the cubin's capability; or 1, for PTX.
    int cuLibraryLoadData(long *out, unsigned char *elf)  // Its flags moved in ABI 8.
        GIVE(*elf == 127 ? elf[48 + elf[8] / 8] : 1)
    int cuLibraryGetKernel(long *out, long library) GIVE(library)
    int cuKernelGetFunction(long *out, long kernel) GIVE(kernel)
    // Each GPU has room for small variables, which it tells apart by their first letter.
    char variables[8][128][64];
    int cuLibraryGetGlobal(char **out, long *size, long library, char *name)
        GIVE((*size = 64, variables[context - 100][*name]))
    int cuMemcpyAsync(char *to, char *from, long size) {
        size_t room = sizeof variables;
        if (to - **variables < room || from - **variables < room) memcpy(to, from, size);
        return note(__func__);
    }
    int cuMemHostAlloc(void **out, long size) GIVE(malloc(size))
    int cuFuncGetAttribute(int *out, int i) GIVE(i ? 0 : 1024)
    // As in drivers before 12.4, there is no cuFuncGetParamInfo().
    int cuLaunchKernel(long code) { launched = code, launched_in = context; return note(__func__); }
    int cuLaunchHostFunc(void *stream, void (*call)(void *), void *data) { call(data); return 0; }
    int cuThreadExchangeStreamCaptureMode(int *io) { int m = mode; mode = *io; *io = m; return 0; }
"""
# Starts each script that `with_stand_in` runs.
PRELUDE = f"""
    import ctypes, gc, os, re, sys, kernbind as kb
    KERNEL, driver = {KERNEL!r}, ctypes.CDLL("libcuda.so.1")

    def calls(action):
        listed = (ctypes.c_char * (1 << 20)).in_dll(driver, "calls")
        listed.value = b""
        action()
        return listed.value.decode().split()

    def fail(name, status=0):
        (ctypes.c_char * 64).in_dll(driver, "failing").value = name.encode()
        ctypes.c_int.in_dll(driver, "failure").value = status

    def refusal(action):
        try:
            action()
        except kb.Error as error:
            return str(error)
"""


def make_driver(folder):
    """Builds the stand-in driver in `folder`, and returns `folder` for LD_LIBRARY_PATH."""
    text = with_other_functions(DRIVER, "backend/cuda/driver.h", "cu", "note(__func__)")
    return make_library(folder / "libcuda.so.1", text).parent


def make_nvrtc(folder, version, archs):
    """Builds a stand-in NVRTC that reports its version and its `archs`, and compiles nothing."""
    major, minor = version.split(".")
    text = f"""
        int nvrtcVersion(int *a, int *b) {{ *a = {major}, *b = {minor}; return 0; }}
        int nvrtcGetNumSupportedArchs(int *count) {{ return !(*count = {len(archs)}); }}
        int nvrtcGetSupportedArchs(int *out) {{
            {"".join(f"*out++ = {x};" for x in archs)}
            return 0;
        }}
    """
    text = with_other_functions(text, "compile/nvrtc/api.h", "nvrtc", 1)
    return make_library(folder / f"libnvrtc.so.{major}", text)


def with_other_functions(text, header, prefix, status):
    """Adds each function that the core's `header` lists and `text` lacks, returning `status`."""
    names = re.findall(rf'"({prefix}\w+)"', (ROOT / "src" / header).read_text())
    rest = [f"int {x}() {{ return {status}; }}\n" for x in names if f" {x}(" not in text]
    return text + "".join(rest)
