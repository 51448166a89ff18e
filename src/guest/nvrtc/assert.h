/* <assert.h> for NVRTC. As the C library's does, it looks at NDEBUG each time it is included. */
#undef assert
#ifdef NDEBUG
#define assert(test) static_cast<void>(0)
#else
#define assert(test)               \
    ((test) ? static_cast<void>(0) \
            : __assertfail(#test, __FILE__, __LINE__, __PRETTY_FUNCTION__, sizeof(char)))
#endif
