/* The guest code for KB_COMPILE_AT_USE. Asking about a kernel may be its first use. */
#include "halves.cpp" // NOLINT(bugprone-suspicious-include): one compiler run is faster than two.

WRAP(cudaFuncGetAttributes, void *attributes, const void *stub)
{
    kb_guest_provide(&stub, 1);
    return __real_cudaFuncGetAttributes(attributes, stub);
}

WRAP(cudaFuncSetAttribute, const void *stub, int attribute, int value)
{
    kb_guest_provide(&stub, 1);
    return __real_cudaFuncSetAttribute(stub, attribute, value);
}
