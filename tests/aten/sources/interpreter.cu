// Runs a program of tensor operations, and describes every result as JSON. See tensor_programs.py.
#include <torch/extension.h>

using namespace torch::indexing;
using torch::Tensor;

struct Machine {
    const char *next;
    std::string log;
    std::vector<Tensor> registers;

    // The variables of cases.h.
    torch::TensorOptions here;
    Tensor a, b, mask, line, picks, right;
    int64_t d, e, i, j, n;
    bool k;
    double r;
    torch::Scalar s;
    torch::ScalarType T;
    torch::MemoryFormat F;
    std::vector<int64_t> shape, wider, order, dims, sizes, repeats;

    double real() { return strtod(next, const_cast<char **>(&next)); }
    int64_t whole() { return int64_t(real()); }
    std::vector<int64_t> list()
    {
        std::vector<int64_t> items(whole());
        for (int64_t &item : items) item = whole();
        return items;
    }
    Tensor literal()
    {
        auto dtype = torch::ScalarType(whole());
        std::vector<int64_t> lengths = list();
        std::vector<double> values(c10::multiply_integers(lengths) * (1 + isComplexType(dtype)));
        for (double &value : values) value = real();
        auto given = isComplexType(dtype) ? torch::kComplexDouble : torch::kDouble;
        return torch::from_blob(values.data(), lengths, given).to(here.dtype(dtype), false, true);
    }
    Tensor operand()
    {
        int64_t position = whole();
        if (position < 0) return literal();
        return size_t(position) < registers.size() ? registers[position] : Tensor();
    }

    static Tensor first(std::tuple<Tensor, Tensor> pair) { return std::get<0>(pair); }
    void keep(Tensor tensor)
    {
        TORCH_CHECK(tensor.defined(), "an earlier step failed");
        registers.push_back(tensor);
    }
    void keep(std::tuple<Tensor, Tensor> pair) { keep(first(pair)), keep(std::get<1>(pair)); }
    void keep(const std::vector<Tensor> &list)
    {
        for (const Tensor &tensor : list) keep(tensor);
    }
    void keep(torch::Scalar number) { keep(torch::full({}, number, here.dtype(number.type()))); }

    void read_variables()
    {
        for (Tensor *each : {&a, &b, &mask, &line, &picks, &right}) *each = operand();
        for (int64_t *each : {&d, &e, &i, &j, &n}) *each = whole();
        k = whole(), r = real(), T = torch::ScalarType(whole()), F = torch::MemoryFormat(whole());
        int64_t kind = whole();
        double value = real();
        s = kind == 0   ? torch::Scalar(value != 0)
            : kind == 1 ? torch::Scalar(int64_t(value))
                        : value;
        for (auto *each : {&shape, &wider, &order, &dims, &sizes, &repeats}) *each = list();
    }

    void step()
    {
        int64_t chosen = whole();
        read_variables();
        switch (chosen) {
        case 0: return keep(a);
#define CASE(...) \
    case __LINE__: return keep(__VA_ARGS__);
#include "cases.h"
        }
    }

    void describe(const Tensor &tensor)
    {
        size_t owner = 0;
        while (!registers[owner].is_alias_of(tensor)) owner++;
        log += c10::str("[", int(tensor.scalar_type()), ",", tensor.sizes(), ",", tensor.strides(),
                        ",", tensor.storage_offset(), ",", owner, ",\"");
        Tensor dense = tensor.cpu().contiguous();
        for (size_t at = 0; at < dense.nbytes(); at++) {
            int byte = static_cast<const uint8_t *>(dense.const_data_ptr())[at];
            log += "0123456789abcdef"[byte >> 4], log += "0123456789abcdef"[byte & 15];
        }
        log += "\"],";
    }
};

// Returns, for each step, its error or the state of every register after it.
std::string run(Tensor like, std::string program, int64_t steps, bool on_host)
{
    Machine machine{program.c_str(), "["};
    machine.here = on_host ? torch::kCPU : like.device();
    for (int64_t step = 0; step < steps; step++) {
        try {
            machine.step();
        } catch (const c10::Error &error) {
            machine.log += c10::str("\"", error.msg(), "\",");
            continue;
        }
        machine.log += "[";
        for (const Tensor &tensor : machine.registers) machine.describe(tensor);
        machine.log += "null],";
    }
    return machine.log + "null]";
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run); }
