// Makes a runtime call, and returns its status from the calling function if it failed.
#define TRY(call)                                 \
    do {                                          \
        cudaError_t status = (call);              \
        if (status != cudaSuccess) return status; \
    } while (0)
