/* TensorFlow's Status, in its old and new spellings, with its logging, checks and locks. */
#pragma once

#include <exception>
#include <pthread.h>

#include "../boxes.h"
#include "kb_types.h"

/* Each code's name in Abseil, and in TensorFlow. They are numbered from 1. */
#define KB_STATUS_CODES(X)                     \
    X(Cancelled, CANCELLED)                    \
    X(Unknown, UNKNOWN)                        \
    X(InvalidArgument, INVALID_ARGUMENT)       \
    X(DeadlineExceeded, DEADLINE_EXCEEDED)     \
    X(NotFound, NOT_FOUND)                     \
    X(AlreadyExists, ALREADY_EXISTS)           \
    X(PermissionDenied, PERMISSION_DENIED)     \
    X(ResourceExhausted, RESOURCE_EXHAUSTED)   \
    X(FailedPrecondition, FAILED_PRECONDITION) \
    X(Aborted, ABORTED)                        \
    X(OutOfRange, OUT_OF_RANGE)                \
    X(Unimplemented, UNIMPLEMENTED)            \
    X(Internal, INTERNAL)                      \
    X(Unavailable, UNAVAILABLE)                \
    X(DataLoss, DATA_LOSS)                     \
    X(Unauthenticated, UNAUTHENTICATED)

namespace tensorflow::error
{
#define X(name, NAME) NAME,
enum Code { OK, KB_STATUS_CODES(X) };
#undef X
} // namespace tensorflow::error

namespace absl
{

#define X(name, NAME) k##name,
enum class StatusCode { kOk, KB_STATUS_CODES(X) };
#undef X

inline bool operator==(StatusCode a, tensorflow::error::Code b) { return int(a) == int(b); }
inline bool operator!=(StatusCode a, tensorflow::error::Code b) { return int(a) != int(b); }

template <class... Parts> std::string StrCat(const Parts &...parts)
{
    return __kb::join({parts...});
}

template <class... Parts> void StrAppend(std::string *text, const Parts &...parts)
{
    *text += __kb::join({parts...});
}

template <class Items> std::string StrJoin(const Items &items, string_view separator)
{
    __kb::Text out;
    string_view gap;
    for (const auto &item : items) __kb::print(out << std::exchange(gap, separator), item);
    return out.text;
}

class Status
{
    StatusCode code_ = StatusCode::kOk;
    std::string message_;

public:
    Status() = default;
    KB_APART Status(StatusCode code, string_view message) : code_(code), message_(message) {}
    Status(tensorflow::error::Code code, string_view message) : Status(StatusCode(code), message) {}
    static Status OK() { return {}; }
    bool ok() const { return code_ == StatusCode::kOk; }
    StatusCode code() const { return code_; }
    string_view message() const { return message_; }
    const std::string &error_message() const { return message_; }
    void IgnoreError() const {}
    void Update(const Status &later)
    {
        if (ok()) *this = later;
    }
    bool operator==(const Status &other) const { return ToString() == other.ToString(); }
    bool operator!=(const Status &other) const { return !(*this == other); }

    KB_APART std::string ToString() const
    {
#define X(name, NAME) #NAME,
        static const char *const names[] = {"OK", KB_STATUS_CODES(X)};
#undef X
        if (ok()) return *names;
        return __kb::join(
            {names[size_t(code_) < TF_ARRAYSIZE(names) ? size_t(code_) : 2], +": ", message_});
    }
};

template <class Stream> Stream &operator<<(Stream &out, const Status &status)
{
    return out << status.ToString(), out;
}

inline Status OkStatus() { return {}; }

#define X(name, NAME)                                                                         \
    inline Status name##Error(string_view message) { return {StatusCode::k##name, message}; } \
    inline bool Is##name(const Status &status) { return status.code() == StatusCode::k##name; }
KB_STATUS_CODES(X)
#undef X

} // namespace absl

namespace __kb::tf
{

struct Failure : std::exception { /* Thrown where TensorFlow would end the process. */
    std::string message;
    explicit Failure(std::string text) : message(std::move(text)) {}
    const char *what() const noexcept override { return message.c_str(); }
};

[[noreturn]] KB_COLD inline void raise(std::initializer_list<Piece> pieces)
{
    throw Failure(join(pieces));
}

struct Message {
    Text out;
    template <class T> Message &operator<<(const T &part) { return print(out, part), *this; }
    Message &operator<<(std::ostream &(*)(std::ostream &)) { return *this; } /* std::endl */
};

/* `Log{...} & Message() << ...` writes the message once it is complete. */
struct Log {
    const char *severity, *file;
    int line;
    void operator&(const Message &message) const
    {
        fprintf(stderr, "%c %s:%d] %s\n", *severity, file, line, message.out.text.c_str());
    }
};

struct Fatal {
    const char *prefix;
    [[noreturn]] void operator&(const Message &message) const { raise({prefix, message.out.text}); }
};

inline void check_ok(const absl::Status &status, const char *call)
{
    if (!status.ok()) raise({+"Check failed: ", call, +" gave ", status.ToString()});
}

template <class T> T &&not_null(T &&pointer, const char *name)
{
    if (pointer == nullptr) raise({name, +" must not be null"});
    return static_cast<T &&>(pointer);
}

} // namespace __kb::tf

namespace tensorflow
{

using absl::OkStatus;
using absl::Status;

namespace strings
{
using absl::StrAppend;
using absl::StrCat;
} // namespace strings

namespace str_util
{
template <class Items> string Join(const Items &items, StringPiece separator)
{
    return absl::StrJoin(items, separator);
}
} // namespace str_util

namespace errors
{
using Code = error::Code;
#define X(name, NAME)                                                     \
    using absl::Is##name;                                                 \
    template <class... Parts> KB_APART Status name(const Parts &...parts) \
    {                                                                     \
        return {error::NAME, __kb::join({parts...})};                     \
    }
KB_STATUS_CODES(X)
#undef X
} // namespace errors

class mutex
{
    pthread_mutex_t own_ = PTHREAD_MUTEX_INITIALIZER;

public:
    void lock() { pthread_mutex_lock(&own_); }
    bool try_lock() { return !pthread_mutex_trylock(&own_); }
    void unlock() { pthread_mutex_unlock(&own_); }
};

class mutex_lock
{
    mutex &held_;

public:
    explicit mutex_lock(mutex &wanted) : held_(wanted) { held_.lock(); }
    mutex_lock(const mutex_lock &) = delete;
    ~mutex_lock() { held_.unlock(); }
};

using tf_shared_lock = mutex_lock;

} // namespace tensorflow

namespace tsl = tensorflow;

#define GUARDED_BY(mutex)
#define TF_GUARDED_BY(mutex)
#define TF_LOCKS_EXCLUDED(...)
#define TF_EXCLUSIVE_LOCKS_REQUIRED(...)

#define TF_RETURN_IF_ERROR(...)                     \
    do {                                            \
        ::absl::Status __kb_status = (__VA_ARGS__); \
        if (!__kb_status.ok()) return __kb_status;  \
    } while (0)
#define TF_CHECK_OK(...) ::__kb::tf::check_ok((__VA_ARGS__), #__VA_ARGS__)
#define TF_QCHECK_OK TF_CHECK_OK
#define TF_DCHECK_OK TF_CHECK_OK

#ifndef LOG
#define LOG(severity) KB_LOG_##severity & ::__kb::tf::Message()
#define KB_LOG_INFO \
    ::__kb::tf::Log { "I", __FILE__, __LINE__ }
#define KB_LOG_WARNING \
    ::__kb::tf::Log { "W", __FILE__, __LINE__ }
#define KB_LOG_ERROR \
    ::__kb::tf::Log { "E", __FILE__, __LINE__ }
#define KB_LOG_FATAL ::__kb::tf::Fatal{""}
#define KB_LOG_QFATAL KB_LOG_FATAL
#define LOG_IF(severity, condition) !(condition) ? (void)0 : LOG(severity)
#define VLOG_IS_ON(level) ((level) <= 0)
#define VLOG(level) LOG_IF(INFO, VLOG_IS_ON(level))
#define DVLOG(level) LOG_IF(INFO, false)
#endif

#ifndef CHECK
#define CHECK(condition)  \
    (condition) ? (void)0 \
                : ::__kb::tf::Fatal{"Check failed: " #condition " "} & ::__kb::tf::Message()
#define QCHECK CHECK
/* As in the release builds that ops are compiled for, DCHECK evaluates nothing. */
#define DCHECK(condition) \
    while (false) CHECK(condition)
#define CHECK_NOTNULL(pointer) ::__kb::tf::not_null((pointer), #pointer)
#endif

#ifndef CHECK_EQ
#define CHECK_EQ(a, b) CHECK((a) == (b))
#define CHECK_NE(a, b) CHECK((a) != (b))
#define CHECK_LT(a, b) CHECK((a) < (b))
#define CHECK_LE(a, b) CHECK((a) <= (b))
#define CHECK_GT(a, b) CHECK((a) > (b))
#define CHECK_GE(a, b) CHECK((a) >= (b))
#define DCHECK_EQ(a, b) DCHECK((a) == (b))
#define DCHECK_NE(a, b) DCHECK((a) != (b))
#define DCHECK_LT(a, b) DCHECK((a) < (b))
#define DCHECK_LE(a, b) DCHECK((a) <= (b))
#define DCHECK_GT(a, b) DCHECK((a) > (b))
#define DCHECK_GE(a, b) DCHECK((a) >= (b))
#endif
