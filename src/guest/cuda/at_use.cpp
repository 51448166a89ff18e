/* The guest code for KB_COMPILE_AT_USE. Asking about a kernel may be its first use. */
#include "halves.cpp" // NOLINT(bugprone-suspicious-include): one compiler run is faster than two.

WRAP(cudaFuncGetAttributes, void *attributes, const void *stub)
{
    provide(symbol_at(stub));
    return __real_cudaFuncGetAttributes(attributes, stub);
}

WRAP(cudaFuncSetAttribute, const void *stub, int attribute, int value)
{
    provide(symbol_at(stub));
    return __real_cudaFuncSetAttribute(stub, attribute, value);
}
