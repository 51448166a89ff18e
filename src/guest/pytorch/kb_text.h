/* Builds messages from values, without the compile time of <sstream>.
 *
 * A stand-in makes its type printable with `template <class Stream> Stream &operator<<(Stream &,
 * Type)`, which serves both Text and std::ostream. */
#pragma once

#include <initializer_list>
#include <iosfwd>
#include <stdio.h>
#include <string>
#include <type_traits>
#include <utility>

#include "kb_numbers.h"

namespace __kb
{

/* Prints numbers, pointers and strings as a std::ostream does. */
struct Text {
    std::string text;

    Text &operator<<(const char *words) { return text += words ? words : "(null)", *this; }
    Text &operator<<(const std::string &words) { return text += words, *this; }
    Text &operator<<(std::string_view words)
    {
        return text.append(words.data(), words.size()), *this;
    }

    template <class T, std::enable_if_t<std::is_arithmetic_v<T> || std::is_pointer_v<T>, int> = 0>
    Text &operator<<(T value)
    {
        char digits[32];
        if constexpr (std::is_same_v<T, char *>)
            return *this << static_cast<const char *>(value);
        else if constexpr (std::is_pointer_v<T>)
            snprintf(digits, sizeof digits, "%p", (const void *)value);
        else if constexpr (std::is_floating_point_v<T>)
            snprintf(digits, sizeof digits, "%g", double(value));
        else if constexpr (sizeof(T) == 1 && !std::is_same_v<T, bool>)
            snprintf(digits, sizeof digits, "%c", value);
        else if constexpr (std::is_signed_v<T>)
            snprintf(digits, sizeof digits, "%lld", (long long)value);
        else
            snprintf(digits, sizeof digits, "%llu", (unsigned long long)value);
        return *this << +digits;
    }
};

template <class Stream, class T, class = void> constexpr bool can_print = false;
template <class Stream, class T>
constexpr bool can_print<
    Stream, T, std::void_t<decltype(std::declval<Stream &>() << std::declval<const T &>())>> = true;

/* `Char` is a parameter so that only a source with its own operator<< needs <ostream>. */
template <class Char, class T> void print_with_ostream(Text &out, const T &value)
{
    struct Buffer : std::basic_streambuf<Char> {
        Text *out;
        int overflow(int letter) override { return out->text += char(letter), letter; }
    } buffer;
    buffer.out = &out;
    std::basic_ostream<Char> stream(&buffer);
    stream << value;
}

template <class T> void print(Text &out, const T &value)
{
    if constexpr (can_print<Text, T>) {
        out << value;
    } else if constexpr (can_print<std::ostream, T>) {
        print_with_ostream<char>(out, value);
    } else if constexpr (std::is_enum_v<T>) {
        out << (long long)value;
    } else { /* c10 prints a container's items with spaces between them. */
        const char *gap = "";
        for (const auto &item : value) print(out << std::exchange(gap, " "), item);
    }
}

/* Refers to one part of a message. A list of these needs no template instance for each message. */
struct Piece {
    const void *value;
    void (*add)(Text &, const void *);

    Piece(const char *words) : value(words), add(add_words) {}
    template <class T> Piece(const T &part) : value((const void *)&part), add(add_value<T>) {}

    static void add_words(Text &out, const void *words) { out << (const char *)words; }
    template <class T> static void add_value(Text &out, const void *part)
    {
        print(out, *(const T *)part);
    }
};

inline std::string join(std::initializer_list<Piece> pieces)
{
    Text out;
    for (const Piece &piece : pieces) piece.add(out, piece.value);
    return std::move(out.text);
}

} // namespace __kb

namespace c10
{

template <class... Parts> std::string str(const Parts &...parts) { return __kb::join({parts...}); }

template <class Stream, class T, class = __kb::IfNarrow<T>> Stream &operator<<(Stream &out, T value)
{
    out << float(value);
    return out;
}

template <class Stream, class T> Stream &operator<<(Stream &out, const complex<T> &value)
{
    out << '(' << value.real() << ',' << value.imag() << ')';
    return out;
}

} // namespace c10
