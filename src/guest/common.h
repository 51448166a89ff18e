/* The guest code of both back ends. One file in each library includes this. */
#ifndef KB_GUEST_COMMON_H
#define KB_GUEST_COMMON_H

#include <cstdio>
#include <exception>

#include "table.h"

extern "C" {

/* In .data, not .bss: the loader writes it in the file's bytes. */
__attribute__((used, section(".data"))) const kb_guest_host *kb_guest_table = nullptr;

[[noreturn]] void __real_abort();
[[noreturn]] void __real___assert_fail(const char *, const char *, unsigned, const char *);

/* These cannot throw: they are declared noexcept, and their callers have no way to unwind. */
#define KB_WRAP_EXIT(name)                                 \
    [[noreturn]] void __real_##name(int status);           \
    void __wrap_##name(int status)                         \
    {                                                      \
        kb_guest_table->escape(KB_GUEST_EXIT, status, ""); \
        __real_##name(status);                             \
    }

KB_WRAP_EXIT(exit)
KB_WRAP_EXIT(_exit)
KB_WRAP_EXIT(_Exit)
KB_WRAP_EXIT(quick_exit)

void __wrap_abort()
{
    kb_guest_table->escape(KB_GUEST_ABORT, 0, "abort() was called");
    __real_abort();
}

void __wrap___assert_fail(const char *condition, const char *file, unsigned line,
                          const char *function)
{
    char text[1024];
    std::snprintf(text, sizeof text, "%s:%u: assertion `%s` failed", file, line, condition);
    kb_guest_table->escape(KB_GUEST_ASSERT, 0, text);
    __real___assert_fail(condition, file, line, function);
}

/* A function's static is locked while its initialiser runs. A call that is left in there would make
 * every later one wait for ever, so each thread lists the locks that it holds. */
static __thread void *held_guards[32];

int __real___cxa_guard_acquire(void *guard);
void __real___cxa_guard_release(void *guard);
void __real___cxa_guard_abort(void *guard);

static void replace_guard(void *old, void *fresh)
{
    for (void *&held : held_guards)
        if (held == old) {
            held = fresh;
            return;
        }
}

int __wrap___cxa_guard_acquire(void *guard)
{
    int is_taken = __real___cxa_guard_acquire(guard);
    if (is_taken) replace_guard(nullptr, guard);
    return is_taken;
}

void __wrap___cxa_guard_release(void *guard)
{
    replace_guard(guard, nullptr);
    __real___cxa_guard_release(guard);
}

void __wrap___cxa_guard_abort(void *guard)
{
    replace_guard(guard, nullptr);
    __real___cxa_guard_abort(guard);
}

/* The host finds it by name. As after an exception, the next call runs the initialiser again. */
__attribute__((visibility("default"))) void kb_guest_drop_guards()
{
    for (void *held : held_guards)
        if (held) __wrap___cxa_guard_abort(held);
}
}

static void invoke_and_catch(kb_guest_thunk *thunk, void *function, void **args, void *result)
{
    try {
        thunk(function, args, result);
    } catch (const std::exception &error) {
        kb_guest_table->caught(error.what());
    } catch (const char *text) {
        kb_guest_table->caught(text);
    } catch (...) {
        kb_guest_table->caught("(not a std::exception)");
    }
}

#endif
