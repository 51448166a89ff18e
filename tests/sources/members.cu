// Static members, and host code whose names are not ASCII.
__global__ void store(int *y, int value) { *y = value; }

constexpr int STEP = 1000;

namespace tools
{
int find() { return 1; }

class Api
{
    static int secret() { return 0; }
    int state = 0;

public:
    enum Mode { SLOW, FAST };
    struct Limits {
        int low, high;
        static int span(Limits limits) { return limits.high - limits.low; }
    };

    static constexpr int STEP = 5;
    static const int UNSTORED = 6;
    static int calls;
    static inline float weights[2] = {1, 2};

    Api() : state{1} {}
    int run() { return state; }
    int find(double);
    static void run(int *y, int value = STEP * 2);
    static int find(int) { return 2; }
    static int find(Mode mode, int = 0);
    template <class T> static T scaled(T x);
    template <Mode M, class T> static int size(const T *) { return M * sizeof(T); }
    template <class T> static int size(T, T) { return -1; }
};

void Api::run(int *y, int value) { calls++, store<<<1, 1>>>(y, value); }
int Api::find(double) { return state; }
template <class T> T Api::scaled(T x) { return x * weights[1]; }
} // namespace tools

using namespace tools;
int Api::calls = 0;
int Api::find(Mode mode, int) { return 30 + mode; }

namespace lib
{
inline namespace v2
{
int plain();
struct Api {
    static int member();
};
} // namespace v2
} // namespace lib
int lib::plain() { return 11; }
int lib::Api::member() { return 12; }

struct Shape {
    virtual ~Shape() = default;
    static int sides() { return 3; }
};

struct Sealed final {
    template <class T> static int bytes(T) { return sizeof(T); }
};

namespace
{
struct Local {
    static int next();
};
int Local::next() { return 8; }
} // namespace

template <class T> struct Box {
    static inline int uses = 0;
    static T doubled(T x) { return uses++, 2 * x; }
    static int never() { return T::absent; }
};
int use_box() { return Box<int>::doubled(1); }

int zähler = 3;
struct Größe {
    int µ;
};
int höhe(Größe größe, int ﬁrst = 0) { return größe.µ + zähler + ﬁrst; }
int µs() { return 6; }
int \u00e9t\u00e9() { return 7; }

template <class... Ts> void launch(cudaStream_t stream, Ts &&...arguments)
{
    store<<<1, 1, 0, stream>>>(arguments...);
}

enum class Bit : unsigned long long { top = 1ull << 63 };
Bit top() { return Bit::top; }

struct Span {
    int *p;
};
Span same(Span span) { return span; }
void raise_both(int &a, int *b) { a += 1, *b += 10; }
