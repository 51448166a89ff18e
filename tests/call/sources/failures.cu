// Host functions that fail while they hold memory or a lock.
#include <assert.h>
#include <atomic>
#include <err.h>
#include <mutex>
#include <pthread.h>
#include <shared_mutex>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum Way { Well, Exit, Assert, Throw, Fault, Status, Ignore };
enum Kind { Plain, Pitched, Managed, Async, Pinned };

__global__ void fill(float *x, float value) { x[threadIdx.x] = value; }

static cudaError_t fail(Way way)
{
    if (way == Exit) exit(0);
    assert(way != Assert);
    if (way == Throw) throw "thrown";
    if (way == Fault) *(volatile int *)8 = 1;
    void *huge;
    if (way == Ignore) cudaMalloc(&huge, 1ULL << 62);
    return way == Status ? cudaErrorInvalidValue : cudaSuccess;
}

void gives_up(float *y, const float *x, int n)
{
    if (n % 2) exit(0);
    fill<<<1, n>>>(y, 1);
}

cudaError_t gives_up_with_no_status() { _exit(0); }
void complains() { errx(0, "giving up"); }
void ends_its_thread() { pthread_exit(nullptr); }

int forks()
{
    int status = 0;
    if (!fork()) _exit(7);
    wait(&status);
    return WEXITSTATUS(status);
}

// ---- Memory. Addresses are returned as doubles, so kernbind does not see them escape.

static double last;
static float *kept;

double last_address() { return last; }

static float *take(Kind kind)
{
    void *block = nullptr;
    size_t size = 4 << 20, pitch;
    if (kind == Plain) cudaMalloc(&block, size);
    if (kind == Pitched) cudaMallocPitch(&block, &pitch, 1000, size / 1000);
    if (kind == Managed) cudaMallocManaged(&block, size);
    if (kind == Async) cudaMallocAsync(&block, size, 0);
    if (kind == Pinned) cudaMallocHost(&block, size);
    last = (double)(size_t)block;
    return (float *)block;
}

// Frees the allocation, and returns whether it still existed.
bool frees(double address, Kind kind)
{
    void *block = (void *)(size_t)address;
    cudaError_t status = kind == Pinned ? cudaFreeHost(block) : cudaFree(block);
    cudaGetLastError();
    return status == cudaSuccess;
}

cudaError_t leaks(Kind kind, Way way)
{
    kept = take(kind);
    return fail(way);
}

void leaks_beside(unsigned char *bytes, void *any, long long *numbers) { take(Plain), exit(1); }

float *makes() { return take(Plain); }
void makes_through(float *&out) { out = take(Plain); }
size_t kept_as_number() { return (size_t)kept; }

struct Handle {
    float *block;
};

Handle *opens() { return new Handle{take(Plain)}; }

void grows(Handle *handle, Way way)
{
    handle->block = take(Plain);
    fail(way);
}

// ---- Locks.

enum Lock { Guarded, ByHand, Recursive, Timed, Shared, Posix, PosixSpin, Once, Spin };

int locks(Lock lock, Way way)
{
    static std::mutex plain;
    static std::recursive_mutex recursive;
    static std::timed_mutex timed;
    static std::shared_mutex shared;
    static pthread_mutex_t posix = PTHREAD_MUTEX_INITIALIZER;
    static pthread_spinlock_t posix_spin;
    static int made = pthread_spin_init(&posix_spin, 0);
    static std::once_flag once[Status];
    static std::atomic_flag spin = ATOMIC_FLAG_INIT;
    static int tries;

    if (lock == Guarded) {
        std::lock_guard<std::mutex> hold(plain);
        fail(way);
    } else if (lock == ByHand) {
        plain.lock(), fail(way), plain.unlock();
    } else if (lock == Recursive) {
        for (int i = 0; i < 100; i++) recursive.lock();
        fail(way);
        for (int i = 0; i < 100; i++) recursive.unlock();
    } else if (lock == Timed) {
        if (!timed.try_lock_for(std::chrono::hours(1))) return -1;
        fail(way), timed.unlock();
    } else if (lock == Shared) {
        shared.lock(), shared.unlock();
        shared.lock_shared(), fail(way), shared.unlock_shared();
    } else if (lock == Posix) {
        pthread_mutex_lock(&posix), fail(way), pthread_mutex_unlock(&posix);
    } else if (lock == PosixSpin) {
        pthread_spin_lock(&posix_spin), fail(way), pthread_spin_unlock(&posix_spin);
    } else if (lock == Once) {
        std::call_once(once[tries], fail, way);
        tries++;
    } else {
        while (spin.test_and_set()) {
        }
        fail(way), spin.clear();
    }
    return 1 + made;
}

// Runs for longer than the spin limit, but makes progress.
unsigned works(long long steps)
{
    unsigned x = 1;
    while (steps--) x = x * 1664525 + 1013904223;
    return x;
}

static std::mutex door;
bool enters() { return door.try_lock(); }
void leaves() { door.unlock(); }
