/* <assert.h> for NVRTC. It has no include guard, since each inclusion must test NDEBUG again. */
#undef assert
#ifdef NDEBUG
#define assert(test) static_cast<void>(0)
#else
#define assert(test)               \
    ((test) ? static_cast<void>(0) \
            : __assertfail(#test, __FILE__, __LINE__, __PRETTY_FUNCTION__, sizeof(char)))
#endif
