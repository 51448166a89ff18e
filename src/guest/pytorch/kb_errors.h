/* c10::Error, and the macros that check, fail and warn. */
#pragma once

#include <exception>

#include "../boxes.h"
#include "kb_text.h"

namespace c10
{

class Error : public std::exception
{
    std::string message_, located_;

public:
    explicit Error(const std::string &message, const std::string &location = "")
        : message_(message), located_(location)
    {
        located_ += message;
    }
    const char *what() const noexcept override { return located_.c_str(); }
    const char *what_without_backtrace() const noexcept { return message_.c_str(); }
    const std::string &msg() const { return message_; }
};

#define KB_ERROR(Name)      \
    struct Name : Error {   \
        using Error::Error; \
    };
KB_ERROR(IndexError)
KB_ERROR(ValueError)
KB_ERROR(TypeError)
KB_ERROR(NotImplementedError)
#undef KB_ERROR

} // namespace c10

namespace __kb
{

[[noreturn]] inline void raise(const char *message) { throw c10::Error(message); }

/* The message is `pieces`, or `otherwise` if there are none. */
template <class Error>
[[noreturn]] __attribute__((cold)) void fail(const char *location, const char *otherwise,
                                             std::initializer_list<Piece> pieces)
{
    throw Error(pieces.size() ? join(pieces) : otherwise, location);
}

/* The message of a failed CHECK, which the user may extend with <<. */
struct FailedCheck {
    Text out;
    template <class T> FailedCheck &&operator<<(const T &part) &&
    {
        return print(out, part), std::move(*this);
    }
    FailedCheck &&operator<<(std::ostream &(*)(std::ostream &)) && { return std::move(*this); }
};

struct CheckLocation {
    const char *location;
    /* This operator binds less tightly than <<, so it gets the whole message. */
    [[noreturn]] void operator&(FailedCheck &&check) { throw c10::Error(check.out.text, location); }
};

/* Returns the operands as text if they failed their comparison, and otherwise an empty string. */
template <class A, class B, class Compare>
std::string unless(const A &a, const B &b, Compare compare)
{
    return compare(a, b) ? std::string() : join({" (", a, " vs. ", b, "). "});
}

} // namespace __kb

#define KB_LOCATION __FILE__ ":" C10_STRINGIZE(__LINE__) ": "
#define KB_FAIL(Error, otherwise, ...) \
    ::__kb::fail<::c10::Error>(KB_LOCATION, otherwise, {__VA_ARGS__})

/* A bare `if`, as in PyTorch: sources rely on that when they leave out the semicolon. */
#define TORCH_CHECK_WITH(Error, condition, ...)                                            \
    if (C10_UNLIKELY(!(condition))) {                                                      \
        KB_FAIL(Error, "Expected " #condition " to be true, but got false.", __VA_ARGS__); \
    }
#define TORCH_CHECK(...) TORCH_CHECK_WITH(Error, __VA_ARGS__)
#define TORCH_CHECK_INDEX(...) TORCH_CHECK_WITH(IndexError, __VA_ARGS__)
#define TORCH_CHECK_VALUE(...) TORCH_CHECK_WITH(ValueError, __VA_ARGS__)
#define TORCH_CHECK_TYPE(...) TORCH_CHECK_WITH(TypeError, __VA_ARGS__)
#define TORCH_CHECK_NOT_IMPLEMENTED(...) TORCH_CHECK_WITH(NotImplementedError, __VA_ARGS__)
#define TORCH_CHECK_ARG(condition, position, ...) \
    TORCH_CHECK(condition, "invalid argument ", position, ": ", __VA_ARGS__)
#define STD_TORCH_CHECK TORCH_CHECK
#define AT_CHECK TORCH_CHECK

#define TORCH_INTERNAL_ASSERT(condition, ...)                                    \
    if (C10_UNLIKELY(!(condition))) {                                            \
        KB_FAIL(Error, "", #condition " INTERNAL ASSERT FAILED. ", __VA_ARGS__); \
    }
#define AT_ASSERT(...)                     \
    do {                                   \
        TORCH_INTERNAL_ASSERT(__VA_ARGS__) \
    } while (false)
#define AT_ASSERTM AT_ASSERT
#define AT_ERROR(...) KB_FAIL(Error, "", __VA_ARGS__)
#define AT_INDEX_ERROR(...) KB_FAIL(IndexError, "", __VA_ARGS__)
#define C10_THROW_ERROR(Error, message) KB_FAIL(Error, "", message)

#define TORCH_WARN(...) ::__kb::tensors().warn(::__kb::join({__VA_ARGS__}).c_str());
#define TORCH_WARN_ONCE(...)                                                 \
    [[maybe_unused]] static const bool C10_ANONYMOUS_VARIABLE(__kb_warned) = \
        (::__kb::tensors().warn(::__kb::join({__VA_ARGS__}).c_str()), true)
#define AT_WARN TORCH_WARN

/* The checks in the style of glog. They throw, where PyTorch's may abort. */
#define KB_FAILED_CHECK(words) \
    ::__kb::CheckLocation{KB_LOCATION} & ::__kb::FailedCheck() << "Check failed: " words
#define KB_CHECK_THAT(a, op, b)                                                              \
    for (std::string __kb_operands = ::__kb::unless(                                         \
             a, b, [](const auto &__kb_a, const auto &__kb_b) { return __kb_a op __kb_b; }); \
         !__kb_operands.empty();)                                                            \
    KB_FAILED_CHECK(#a " " #op " " #b) << __kb_operands
#define TORCH_CHECK_EQ(a, b) KB_CHECK_THAT(a, ==, b)
#define TORCH_CHECK_NE(a, b) KB_CHECK_THAT(a, !=, b)
#define TORCH_CHECK_LT(a, b) KB_CHECK_THAT(a, <, b)
#define TORCH_CHECK_LE(a, b) KB_CHECK_THAT(a, <=, b)
#define TORCH_CHECK_GT(a, b) KB_CHECK_THAT(a, >, b)
#define TORCH_CHECK_GE(a, b) KB_CHECK_THAT(a, >=, b)
#ifndef CHECK
#define CHECK(condition) \
    while (!(condition)) KB_FAILED_CHECK(#condition " ")
#endif
#ifndef CHECK_EQ
#define CHECK_EQ TORCH_CHECK_EQ
#define CHECK_NE TORCH_CHECK_NE
#define CHECK_LT TORCH_CHECK_LT
#define CHECK_LE TORCH_CHECK_LE
#define CHECK_GT TORCH_CHECK_GT
#define CHECK_GE TORCH_CHECK_GE
#endif

#ifdef NDEBUG
#define KB_IN_DEBUG_BUILDS while (false)
#else
#define KB_IN_DEBUG_BUILDS
#endif
#define TORCH_INTERNAL_ASSERT_DEBUG_ONLY KB_IN_DEBUG_BUILDS TORCH_INTERNAL_ASSERT
#define TORCH_DCHECK_EQ KB_IN_DEBUG_BUILDS TORCH_CHECK_EQ
#define TORCH_DCHECK_NE KB_IN_DEBUG_BUILDS TORCH_CHECK_NE
#define TORCH_DCHECK_LT KB_IN_DEBUG_BUILDS TORCH_CHECK_LT
#define TORCH_DCHECK_LE KB_IN_DEBUG_BUILDS TORCH_CHECK_LE
#define TORCH_DCHECK_GT KB_IN_DEBUG_BUILDS TORCH_CHECK_GT
#define TORCH_DCHECK_GE KB_IN_DEBUG_BUILDS TORCH_CHECK_GE
