// Host state that templates share with plain functions. Each construction is logged to LOG.
#include <cstdio>
#include <functional>
#include <map>
#include <vector>

static void note(const char *text)
{
    FILE *file = fopen(LOG, "a");
    fputs(text, file);
    fclose(file);
}

static struct Life {
    Life() { note("born "); }
    ~Life() { note("gone "); }
} life;

__attribute__((constructor)) static void early() { note("early "); }
__attribute__((destructor)) static void late() { note("late "); }

static std::vector<int> history = {1};
static std::map<int, int> squares;
static struct Farewell {
    std::function<void()> say;
    ~Farewell()
    {
        if (say) say();
    }
} farewell;
static int plain_number;
static int *const fixed_pointer = &plain_number;
thread_local int per_thread;
__constant__ float gain;
__managed__ int managed;

static int &slot()
{
    static int value;
    return value;
}

void set_slot(int value) { slot() = value; }
int history_size() { return int(history.size() + squares.size()); }
int set_per_thread(int value) { return per_thread = value; }

__global__ void amplify(float *y) { *y *= gain; }
static void (*chosen)(float *) = amplify;

template <class T> int remember(T value)
{
    history.push_back(int(value));
    squares[int(value)] = int(value * value);
    *fixed_pointer += 1;
    return slot();
}

template <class T> void plan_farewell(T)
{
    farewell.say = [] { note("farewell "); };
}

template <class T> __global__ void scale(T *y) { *y *= gain + managed; }

template <class T> float set_and_scale(T *y, float value)
{
    cudaMemcpyToSymbol(gain, &value, sizeof value);
    managed += 1;
    scale<<<1, 1>>>(y);
    cudaMemcpyFromSymbol(&value, gain, sizeof value);
    return value;
}

template <class T> void launch_chosen(float *y, T) { chosen<<<1, 1>>>(y); }

template <class T> int read_per_thread(T) { return per_thread; }

template <class T> struct Registry {
    static std::vector<T> items;
    static int count;
};
template <class T> std::vector<T> Registry<T>::items = {1, 2};
template <class T> int Registry<T>::count = 5;

template <class T> int count_up(T) { return ++Registry<int>::count; }
template <class T> int registered(T) { return int(Registry<T>::items.size()); }

template <class T> static const T computed = T(history.size());
template <class T> T read_computed(T) { return computed<T>; }

static void handler() {}
static void (*installed)() = handler;
template <class T> int is_chosen(T) { return installed == handler; }

namespace
{
struct Base {
    virtual ~Base() {}
};
struct Derived : Base {};
} // namespace
static Base *object = new Derived;
static void (*raise_derived)() = [] { throw Derived(); };

template <class T> int classify(T)
{
    int found = dynamic_cast<Derived *>(object) ? 10 : 0;
    try {
        raise_derived();
    } catch (const Derived &) {
        found++;
    }
    return found;
}

template <class T> struct Counted {
    static inline int number = ++plain_number;
};
template <class T> int count_type(T) { return (void)&Counted<T>::number, plain_number; }
