/* Reads a node's attributes, for a kernel's constructor and for a shape function. */
#pragma once

#include "kb_tensor.h"

namespace __kb::tf
{

template <class T> class Array /* Has a fixed size, and compiles much faster than a vector. */
{
    T *items_;
    int count_;

public:
    explicit Array(int count) : items_(new T[count]()), count_(count) {}
    Array(const Array &) = delete;
    ~Array() { delete[] items_; }
    T *data() const { return items_; }
    T &operator[](int64 i) const
    {
        if (i < 0 || i >= count_)
            raise({+"the op has no input or output number ", i, +", only ", count_});
        return items_[i];
    }
};

inline TensorShape shape_of(const kb_box &lengths)
{
    TensorShape shape;
    for (size_t i = 0; i < lengths.count; i++) shape.AddDim(lengths.as.items[i].as.i);
    return shape;
}

/* Each `read` returns false if an attribute of this kind, or its value, does not fit the type. */
template <class T> bool read(char kind, const kb_box &box, T *out)
{
    if constexpr (std::is_same_v<T, bool>) {
        return kind == 'b' && (*out = box.as.i, true);
    } else if constexpr (std::is_integral_v<T>) {
        return kind == 'i' && int64(*out = T(box.as.i)) == box.as.i;
    } else if constexpr (std::is_floating_point_v<T>) {
        return kind == 'f' && (*out = float(box.as.f[0]), true);
    } else if constexpr (std::is_same_v<T, string>) {
        return kind == 's' && (out->assign(box.as.text, box.count), true);
    } else if constexpr (std::is_same_v<T, DataType>) {
        auto is_named = [&](const Dtype &row) { return !strcmp(row.in_python, box.as.text); };
        return kind == 't' && (*out = find_dtype(is_named).type, true);
    } else {
        static_assert(std::is_base_of_v<PartialTensorShape, T>, "no attribute has this type");
        if (kind != 'h') return false;
        PartialTensorShape &shape = *out;
        shape = box.kind == KB_BOX_NONE ? PartialTensorShape() : shape_of(box);
        return std::is_same_v<T, PartialTensorShape> || shape.IsFullyDefined();
    }
}

template <class T> bool read(const kb_guest_attr &attr, T *out)
{
    return !attr.is_list && read(attr.kind, attr.value, out);
}

template <class T> bool read(const kb_guest_attr &attr, std::vector<T> *out)
{
    for (size_t i = 0; attr.is_list && i < attr.value.count; i++) {
        T item;
        if (!read(attr.kind, attr.value.as.items[i], &item)) return false;
        out->push_back(item); /* TensorFlow appends too. */
    }
    return attr.is_list;
}

class Attrs
{
    const kb_guest_attr *attr(StringPiece name) const
    {
        for (size_t i = 0; i < node_.attr_count; i++)
            if (name == node_.attrs[i].name) return &node_.attrs[i];
        return nullptr;
    }

protected:
    const kb_guest_node &node_;

    static Status find(const kb_guest_side &side, StringPiece name, kb_guest_range *out)
    {
        for (int i = 0; i < side.range_count; i++)
            if (name == (*out = side.ranges[i]).name) return {};
        return errors::InvalidArgument("Unknown input or output name: ", name);
    }

    static const kb_guest_slot &slot(const kb_guest_side &side, int i)
    {
        if (i < 0 || i >= side.slot_count)
            raise({+"the op has no input or output number ", i, +", only ", side.slot_count});
        return side.slots[i];
    }

public:
    explicit Attrs(const kb_guest_node &node) : node_(node) {}

    const kb_guest_node &node() const { return node_; }
    const Attrs &def() const { return *this; }
    const Attrs &attrs() const { return *this; }
    int num_inputs() const { return node_.inputs.slot_count; }
    int num_outputs() const { return node_.outputs.slot_count; }
    DataType input_type(int i) const { return DataType(slot(node_.inputs, i).dtype); }
    DataType output_type(int i) const { return DataType(slot(node_.outputs, i).dtype); }

    bool HasAttr(StringPiece name) const { return attr(name); }
    template <class T> Status GetAttr(StringPiece name, T *out) const
    {
        const kb_guest_attr *found = attr(name);
        if (!found) return errors::NotFound("No attr named '", name, "' in NodeDef");
        if (read(*found, out)) return {};
        return errors::InvalidArgument("Attr '", name, "' does not fit the type given to GetAttr");
    }
};

} // namespace __kb::tf

namespace tensorflow
{

template <class T> Status GetNodeAttr(const __kb::tf::Attrs &attrs, StringPiece name, T *out)
{
    return attrs.GetAttr(name, out);
}

} // namespace tensorflow
