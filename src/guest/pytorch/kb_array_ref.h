/* c10's small containers: ArrayRef, SmallVector, optional and irange. */
#pragma once

#include <initializer_list>
#include <optional>
#include <stddef.h>
#include <stdint.h>
#include <type_traits>
#include <utility>
#include <vector>

#include "kb_errors.h"

namespace c10
{

using std::make_optional;
using std::nullopt;
using std::nullopt_t;
using std::optional;
using string_view = std::string_view;

/* A read-only view of items that something else owns. */
template <class T> class ArrayRef
{
public:
    using value_type = T;
    using iterator = const T *;
    using const_iterator = const T *;
    using size_type = size_t;

    constexpr ArrayRef() : items_(nullptr), count_(0) {}
    constexpr ArrayRef(const T &item) : items_(&item), count_(1) {}
    constexpr ArrayRef(const T *items, size_t count) : items_(items), count_(count) {}
    template <class U, std::enable_if_t<std::is_same_v<U, T>, int> = 0> /* A size of 0 is no end. */
    constexpr ArrayRef(const T *first, const U *end) : items_(first), count_(size_t(end - first))
    {
    }
    constexpr ArrayRef(const std::initializer_list<T> &list) : ArrayRef(list.begin(), list.size())
    {
    }
    template <size_t N> constexpr ArrayRef(const T (&items)[N]) : items_(items), count_(N) {}
    template <class C, class Data = decltype(std::declval<const C &>().data()),
              class = typename C::const_iterator,
              std::enable_if_t<std::is_same_v<Data, const T *>, int> = 0>
    constexpr ArrayRef(const C &container) : items_(container.data()), count_(container.size())
    {
    }

    constexpr const T *data() const { return items_; }
    constexpr size_t size() const { return count_; }
    constexpr bool empty() const { return !count_; }
    constexpr iterator begin() const { return items_; }
    constexpr iterator end() const { return items_ + count_; }
    constexpr iterator cbegin() const { return begin(); }
    constexpr iterator cend() const { return end(); }
    auto rbegin() const { return std::reverse_iterator<iterator>(end()); }
    auto rend() const { return std::reverse_iterator<iterator>(begin()); }
    constexpr const T &operator[](size_t index) const { return items_[index]; }
    const T &at(size_t index) const
    {
        if (index >= count_) __kb::raise("ArrayRef: the index is out of range");
        return items_[index];
    }
    const T &front() const { return at(0); }
    const T &back() const { return at(count_ - 1); }
    ArrayRef slice(size_t first, size_t count) const
    {
        if (first > count_ || count > count_ - first)
            __kb::raise("ArrayRef: the slice is out of range");
        return ArrayRef(items_ + first, count);
    }
    ArrayRef slice(size_t first) const { return slice(first, count_ - first); }
    std::vector<T> vec() const { return std::vector<T>(begin(), end()); }
    constexpr bool equals(ArrayRef other) const
    {
        bool same = count_ == other.count_;
        for (size_t i = 0; same && i < count_; i++) same = items_[i] == other.items_[i];
        return same;
    }

    friend bool operator==(ArrayRef a, ArrayRef b) { return a.equals(b); }
    friend bool operator!=(ArrayRef a, ArrayRef b) { return !a.equals(b); }

private:
    const T *items_;
    size_t count_;
};

template <class Stream, class T> Stream &operator<<(Stream &out, ArrayRef<T> list)
{
    out << "[";
    for (size_t i = 0; i < list.size(); i++) out << (i ? ", " : "") << list[i];
    return out << "]", out;
}

template <class T> class OptionalArrayRef
{
public:
    constexpr OptionalArrayRef() = default;
    constexpr OptionalArrayRef(nullopt_t) {}
    constexpr OptionalArrayRef(const T &item) : list_(item), has_value_(true) {}
    constexpr OptionalArrayRef(const std::initializer_list<T> &list) : list_(list), has_value_(true)
    {
    }
    template <class C, std::enable_if_t<!std::is_arithmetic_v<C> &&
                                            std::is_convertible_v<const C &, ArrayRef<T>>,
                                        int> = 0>
    constexpr OptionalArrayRef(const C &list) : list_(list), has_value_(true)
    {
    }
    template <class C> OptionalArrayRef(const optional<C> &list) : has_value_(list.has_value())
    {
        if (list) list_ = *list;
    }

    constexpr bool has_value() const { return has_value_; }
    constexpr explicit operator bool() const { return has_value_; }
    constexpr const ArrayRef<T> &operator*() const { return list_; }
    constexpr const ArrayRef<T> *operator->() const { return &list_; }
    const ArrayRef<T> &value() const
    {
        if (!has_value_) __kb::raise("OptionalArrayRef: there is no value");
        return list_;
    }
    ArrayRef<T> value_or(ArrayRef<T> fallback) const { return has_value_ ? list_ : fallback; }

private:
    ArrayRef<T> list_;
    bool has_value_ = false;
};

using IntArrayRef = ArrayRef<int64_t>;
using IntList = IntArrayRef;
using OptionalIntArrayRef = OptionalArrayRef<int64_t>;
using SymInt = int64_t; /* Host code only ever sees real sizes. */
using SymIntArrayRef = IntArrayRef;

/* PyTorch's keeps its first N items inline, which changes only its speed. */
template <class T, unsigned N = 0> struct SmallVector : std::vector<T> {
    using std::vector<T>::vector;
    SmallVector() = default;
    SmallVector(ArrayRef<T> list) : std::vector<T>(list.begin(), list.end()) {}
    template <class Iterator> void append(Iterator first, Iterator last)
    {
        this->insert(this->end(), first, last);
    }
};
using DimVector = SmallVector<int64_t, 5>;

template <class T> struct integer_range {
    struct iterator {
        T value;
        constexpr T operator*() const { return value; }
        constexpr iterator &operator++() { return ++value, *this; }
        constexpr bool operator!=(iterator end) const { return value < end.value; }
    };
    T first, last;
    constexpr iterator begin() const { return {first}; }
    constexpr iterator end() const { return {last}; }
};
template <class T> constexpr integer_range<T> irange(T end) { return {T(), end}; }
template <class U, class T> constexpr integer_range<T> irange(U first, T end)
{
    return {T(first), end};
}

template <class Iterator> int64_t multiply_integers(Iterator first, Iterator end)
{
    int64_t product = 1;
    for (; first != end; ++first) product *= *first;
    return product;
}
template <class C> int64_t multiply_integers(const C &list)
{
    return multiply_integers(list.begin(), list.end());
}

} // namespace c10
