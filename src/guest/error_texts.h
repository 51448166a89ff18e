/* Part of table.h: the CUDA runtime's messages for the errors that can arise on the CPU. */
#pragma once

/* Returns the message for a cudaError_t, or `otherwise` if the CPU never gives that error. */
static inline const char *kb_guest_error_text(int status, const char *otherwise)
{
    switch (status) {
    case 0: return "no error";
    case 1: return "invalid argument";
    case 2: return "out of memory";
    case 9: return "invalid configuration argument";
    case 12: return "invalid pitch argument";
    case 13: return "invalid device symbol";
    case 20: return "invalid channel descriptor";
    case 21: return "invalid copy direction for memcpy";
    case 26: return "linear filtering not supported for non-float type";
    case 27: return "read as normalized float not supported for data type";
    case 98: return "invalid device function";
    case 101: return "invalid device ordinal";
    case 215: return "limit is not supported on this architecture";
    case 400: return "invalid resource handle";
    case 710: return "device-side assert triggered";
    case 713: return "pointer does not correspond to a registered memory region";
    case 719: return "unspecified launch failure";
    case 801: return "operation not supported";
    case 999: return "unknown error";
    default: return otherwise;
    }
}
