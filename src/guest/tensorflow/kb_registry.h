/* REGISTER_OP and REGISTER_KERNEL_BUILDER, and the functions that they give the module.
 *
 * Static constructors only collect lines of text. Then each op's registrar gives the core its own
 * lines and its kernels', and defines the functions that docs/formats.md lists. */
#pragma once

#include "kb_op_kernel.h"
#include "kb_shape_inference.h"

namespace __kb::tf
{

using shape_inference::InferenceContext;

inline const kb_guest_op_table &op_table() { return *kb_guest_table->ops; }

class Lines /* A list of kb_guest_line that owns their texts. */
{
public:
    kb_guest_line *items = nullptr;
    size_t count = 0;

    Lines() = default;
    Lines(const Lines &other) { add(other); }
    void operator=(const Lines &) = delete;
    KB_COLD ~Lines()
    {
        while (count) free(const_cast<char *>(items[--count].text));
        free(items);
    }
    KB_COLD void add(kb_guest_line_kind kind, StringPiece text, int64 number = 0)
    {
        if (void *grown = realloc(items, (count + 1) * sizeof *items)) {
            items = (kb_guest_line *)grown;
            items[count] = {kind, strndup(text.data(), text.size()), number};
            if (items[count++].text) return;
        }
        raise({+"out of memory"});
    }
    KB_COLD void add(const Lines &other, size_t first = 0)
    {
        for (size_t i = first; i < other.count; i++)
            add(other.items[i].kind, other.items[i].text, other.items[i].number);
    }
};

struct ShapeFunction {
    virtual ~ShapeFunction() {}
    virtual Status operator()(InferenceContext *context) = 0;
};

class OpBuilder
{
    OpBuilder &add(kb_guest_line_kind kind, StringPiece text)
    {
        return lines.add(kind, text), *this;
    }

public:
    Lines lines;
    ShapeFunction *shape_function = nullptr; /* The Op takes it over. */

    explicit OpBuilder(StringPiece name) { add(KB_LINE_OP, name); }
    OpBuilder &Input(StringPiece spec) { return add(KB_LINE_INPUT, spec); }
    OpBuilder &Output(StringPiece spec) { return add(KB_LINE_OUTPUT, spec); }
    OpBuilder &Attr(StringPiece spec) { return add(KB_LINE_ATTR, spec); }
    OpBuilder &Doc(StringPiece text) { return add(KB_LINE_DOC, text); }
    OpBuilder &SetIsStateful() { return lines.items->number = 1, *this; }
    OpBuilder &SetDoNotOptimize() { return SetIsStateful(); }
    OpBuilder &SetIsCommutative() { return *this; }
    OpBuilder &SetIsAggregate() { return *this; }
    OpBuilder &SetAllowsUninitializedInput() { return *this; }
    OpBuilder &Deprecated(int, StringPiece) { return *this; }

    template <class Function> OpBuilder &SetShapeFn(Function function)
    {
        struct Holder : ShapeFunction {
            Function held;
            explicit Holder(Function &given) : held(given) {}
            Status operator()(InferenceContext *context) override { return held(context); }
        };
        return shape_function = new Holder(function), *this;
    }
};

class KernelBuilder /* Its first line has the op's name, and its second the device. */
{
public:
    Lines lines;
    bool has_label = false; /* TensorFlow uses such a kernel only for a node that asks for it. */

    KB_COLD explicit KernelBuilder(StringPiece op)
    {
        lines.add(KB_LINE_OP, op), lines.add(KB_LINE_KERNEL, "");
    }
    KB_COLD KernelBuilder &Device(DeviceType device)
    {
        lines.add(KB_LINE_KERNEL, device.name);
        std::swap(lines.items[1].text, lines.items[--lines.count].text);
        return free(const_cast<char *>(lines.items[lines.count].text)), *this;
    }
    KernelBuilder &Priority(int priority) { return lines.items[1].number = priority, *this; }
    KernelBuilder &Label(StringPiece label) { return has_label = !label.empty(), *this; }
    KernelBuilder &HostMemory(StringPiece name)
    {
        return lines.add(KB_LINE_HOST_MEMORY, name), *this;
    }
    KernelBuilder &TypeConstraint(StringPiece attr, DataTypeSlice allowed)
    {
        int64 bits = 0;
        for (DataType type : allowed) bits |= int64(1) << type;
        return lines.add(KB_LINE_CONSTRAINT, attr, bits), *this;
    }
    KernelBuilder &TypeConstraint(StringPiece attr, DataType allowed)
    {
        return TypeConstraint(attr, DataTypeSlice(&allowed, 1));
    }
    template <class T> KernelBuilder &TypeConstraint(StringPiece attr)
    {
        return TypeConstraint(attr, DataTypeToEnum<T>::v());
    }
};

template <class T> T *__kb_all; /* The module's kernels, or its ops: a list through `next`. */

struct Kernel {
    Lines lines;
    OpKernel *(*make)(OpKernelConstruction *);
    const Kernel *next = nullptr;

    KB_COLD Kernel(const KernelBuilder &builder, decltype(make) factory)
        : lines(builder.lines), make(factory)
    {
        if (!builder.has_label) next = std::exchange(__kb_all<const Kernel>, this);
    }
};

template <class T> OpKernel *make_kernel(OpKernelConstruction *context) { return new T(context); }

/* A node's kernel. Calls take turns with it, since many kernels keep scratch values in members. */
struct Instance {
    mutex lock;
    OpKernel *kernel = nullptr;
    /* Still set if a call ended in exit() or a crash. The kernel is then abandoned, because the
     * core has freed that call's tensors. */
    bool is_running = false;

    static void destroy(void *self)
    {
        Instance *instance = (Instance *)self;
        if (!instance->is_running) delete instance->kernel;
        delete instance;
    }
};

class Op
{
    Lines lines_;
    ShapeFunction *shape_function_ = nullptr;
    kb_guest_op *core_ = nullptr;
    const Op *next_ = nullptr;

    template <class Registered> bool is_own(const Registered &lines) const
    {
        return !strcmp(lines.items->text, lines_.items->text);
    }

    /* Calls `visit` with each input tensor's number and box. */
    template <class Visit> void each_input(const kb_box *args, Visit visit) const
    {
        for (int i = 0, slot = 0; i < int(core_->input_count); i++) {
            bool is_list = args[i].kind == KB_BOX_LIST;
            for (size_t j = 0; j < (is_list ? args[i].count : 1); j++)
                visit(slot++, is_list ? args[i].as.items[j] : args[i]);
        }
    }

    kb_guest_node &resolve(const kb_box *args, bool prefers_gpu) const
    {
        char message[KB_GUEST_MESSAGE_SIZE];
        kb_guest_node *node = op_table().resolve(core_, args, prefers_gpu, message);
        if (!node) raise({+message});
        return *node;
    }

    KB_COLD static void check(const Status &status)
    {
        if (!status.ok()) raise({status.ToString()});
    }

    static Instance &instance_of(kb_guest_node &node)
    {
        void *known = __atomic_load_n(&node.instance, __ATOMIC_ACQUIRE);
        if (known) return *(Instance *)known;
        Instance *made = new Instance;
        if (__atomic_compare_exchange_n(&node.instance, &known, (void *)made, false,
                                        __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
            return *made;
        return delete made, *(Instance *)known;
    }

    OpKernel *construct(const kb_guest_node &node) const
    {
        const Kernel *entry = __kb_all<const Kernel>;
        for (int left = node.kernel; !is_own(entry->lines) || left--;) entry = entry->next;
        OpKernelConstruction context(node, lines_.items->text);
        OpKernel *kernel = entry->make(&context);
        if (!context.status().ok()) delete kernel;
        return check(context.status()), kernel;
    }

    /* The outputs go to the inputs' device, whichever kernel made them. */
    KB_COLD static void give_outputs(OpKernelContext &context, int home)
    {
        const kb_guest_side &side = context.node().outputs;
        Array<kb_box> slots(side.slot_count), ranges(side.range_count);
        for (int i = 0; i < side.slot_count; i++) {
            Tensor &output = context.outputs[i];
            if (!output.handle()) raise({+"INTERNAL: the kernel did not set output ", i});
            if (output.dtype() != context.output_type(i))
                raise({+"INTERNAL: the kernel gave output ", i, +" the wrong dtype"});
            /* A result must share no memory with an input, or with a tensor that the kernel keeps.
             */
            int device = context.num_inputs() ? home : output.handle()->device;
            output =
                context.is_fresh(output) ? output.contiguous_on(device) : output.copy_on(device);
            slots[i] = box(output.handle());
        }
        for (int i = 0; i < side.range_count; i++) {
            const kb_guest_range &range = side.ranges[i];
            const kb_box *first = slots.data() + range.first;
            ranges[i] = range.is_list ? box(KB_BOX_LIST, first, range.count) : *first;
        }
        kb_box all =
            box(side.range_count ? KB_BOX_TUPLE : KB_BOX_NONE, ranges.data(), side.range_count);
        tensors().give(side.range_count == 1 ? ranges.data() : &all);
    }

    KB_COLD void run(const kb_box *args, bool may_use_gpu) const
    {
        int home = KB_GUEST_HOST, count = 0;
        each_input(args, [&](int, const kb_box &input) {
            if (input.as.tensor->device != KB_GUEST_HOST) home = input.as.tensor->device;
            count++;
        });
        kb_guest_node &node = resolve(args, may_use_gpu && (home != KB_GUEST_HOST || !count));
        Instance &instance = instance_of(node);
        mutex_lock turn(instance.lock);
        if (instance.is_running) instance.kernel = nullptr;
        struct Running {
            bool &flag;
            ~Running() { flag = false; }
        } running{instance.is_running = true};
        if (!instance.kernel) instance.kernel = construct(node);

        OpKernelContext context(*instance.kernel);
        each_input(args, [&](int i, const kb_box &input) {
            int device = node.inputs.slots[i].is_on_host ? KB_GUEST_HOST : KB_GUEST_CURRENT_DEVICE;
            context.inputs[i] = Tensor(retained(input.as.tensor)).contiguous_on(device);
        });
        instance.kernel->Compute(&context);
        check(context.status());
        give_outputs(context, home);
    }

    /* The last argument, in place of a node's name, says whether to run the shape function. */
    KB_COLD void infer(const kb_box *args) const
    {
        InferenceContext context(resolve(args, true));
        if (shape_function_ && args[core_->parameter_count - 1].count) {
            each_input(args, [&](int i, const kb_box &input) {
                const kb_box &shape = input.as.items[1], &value = input.as.items[2];
                if (shape.kind != KB_BOX_NONE) context.input_shapes[i].value = shape_of(shape);
                if (value.kind != KB_BOX_TENSOR) return;
                context.input_values[i] =
                    Tensor(retained(value.as.tensor)).contiguous_on(KB_GUEST_HOST);
            });
            check((*shape_function_)(&context));
        }
        const kb_guest_side &side = context.node().outputs;
        Array<kb_box> counts(side.range_count), outputs(side.slot_count),
            pairs(2 * side.slot_count);
        for (int i = 0; i < side.range_count; i++)
            counts[i] = box(side.ranges[i].is_list ? side.ranges[i].count : -1);
        for (int i = 0; i < side.slot_count; i++) {
            const char *dtype = about(context.output_type(i)).in_python;
            pairs[2 * i] = {KB_BOX_TEXT, strlen(dtype), {}};
            pairs[2 * i].as.text = dtype;
            pairs[2 * i + 1] = box(context.output_shapes[i].value);
            outputs[i] = box(KB_BOX_TUPLE, &pairs[2 * i], 2);
        }
        kb_box parts[] = {{KB_BOX_BOOL, 0, {context.node().is_for_gpu}},
                          box(KB_BOX_LIST, counts.data(), side.range_count),
                          box(KB_BOX_LIST, outputs.data(), side.slot_count)};
        kb_box all = box(KB_BOX_TUPLE, parts, 3);
        tensors().give(&all);
    }

    enum Entry { RUN, RUN_ON_CPU, INFER, FORGET, DESCRIBE };

    KB_COLD void enter(Entry entry, const kb_box *args) const
    {
        const kb_box nothing = {};
        try {
            switch (entry) {
            case RUN:
            case RUN_ON_CPU: return run(args, entry == RUN);
            case INFER: return infer(args);
            case DESCRIBE: return tensors().give(&core_->description);
            case FORGET: op_table().forget(core_, args->as.text, Instance::destroy);
            }
            tensors().give(&nothing);
        } catch (const std::exception &failure) {
            tensors().fail(failure.what());
        }
    }

    template <Entry entry> static void invoke(void *self, void **args, void *)
    {
        ((const Op *)self)->enter(entry, (const kb_box *)args);
    }

    KB_COLD void define(const char *prefix, const char *types,
                        decltype(kb_guest_definition::invoke) function)
    {
        string name = join({prefix, core_->name});
        kb_guest_definition definition = {};
        definition.kind = KB_GUEST_FUNCTION;
        definition.flags = *prefix || !core_->has_gpu_kernel ? KB_GUEST_FOR_HOST : 0;
        definition.name = name.c_str();
        definition.doc = *prefix ? nullptr : core_->doc;
        definition.types = types;
        if (types == core_->types || types == core_->inference_types) {
            definition.parameters = core_->parameters;
            definition.parameter_count = core_->parameter_count;
        }
        definition.invoke = function;
        definition.callable = this;
        tensors().define(&definition);
    }

public:
    KB_COLD ~Op()
    {
        if (core_) op_table().close(core_, Instance::destroy);
        delete shape_function_;
    }

    KB_COLD bool operator<<=(const OpBuilder &builder)
    {
        lines_.add(builder.lines);
        shape_function_ = builder.shape_function;
        next_ = std::exchange(__kb_all<const Op>, this);
        return true;
    }

    KB_COLD void define()
    {
        Lines all = lines_;
        for (const Op *other = __kb_all<const Op>; other; other = other->next_) {
            if (other == this || !is_own(other->lines_)) continue;
            if (other->core_) return;
            all.add(KB_LINE_OP, ""); /* The core reports that the op is registered twice. */
        }
        for (const Kernel *kernel = __kb_all<const Kernel>; kernel; kernel = kernel->next)
            if (is_own(kernel->lines)) all.add(kernel->lines, 1);
        if (!(core_ = op_table().open(all.items, all.count))) raise({+"out of memory"});
        define("", core_->types, invoke<RUN>);
        define("__kb_on_cpu_", core_->types, invoke<RUN_ON_CPU>);
        define("__kb_infer_", core_->inference_types, invoke<INFER>);
        define("__kb_forget_", "vt", invoke<FORGET>);
        define("__kb_describe_", "(tt?tb[(t?t?t?t)[(t?t?t?t)[(ttbb[t[n))", invoke<DESCRIBE>);
    }
};

} // namespace __kb::tf

namespace tensorflow::register_kernel
{
using Name = ::__kb::tf::KernelBuilder;
}

#define REGISTER_OP(name) KB_REGISTER_OP_AT(__COUNTER__, name)
#define KB_REGISTER_OP_AT(number, name) KB_REGISTER_OP_AS(number, name)
#define KB_REGISTER_OP_AS(number, name)                                                   \
    static ::__kb::tf::Op __kb_op_##number;                                               \
    KB_REGISTRAR() { __kb_op_##number.define(); }                                         \
    __attribute__((unused)) static const bool __kb_has_op_##number = __kb_op_##number <<= \
        ::__kb::tf::OpBuilder(name)

#define REGISTER_KERNEL_BUILDER(builder, ...) \
    KB_REGISTER_KERNEL_AT(__COUNTER__, builder, __VA_ARGS__)
#define KB_REGISTER_KERNEL_AT(number, builder, ...) \
    KB_REGISTER_KERNEL_AS(number, builder, __VA_ARGS__)
#define KB_REGISTER_KERNEL_AS(number, builder, ...)                                              \
    static const ::__kb::tf::Kernel __kb_kernel_##number(::tensorflow::register_kernel::builder, \
                                                         ::__kb::tf::make_kernel<__VA_ARGS__>);
