#pragma once

#include "tensorflow/core/framework/tensor_types.h"
#include "tensorflow/core/lib/core/status.h"
#include "third_party/eigen3/unsupported/Eigen/CXX11/Tensor"

void launch_add_one(const int *in, int count, int *out);

tensorflow::Status sum_rows(const Eigen::GpuDevice &device,
                            tensorflow::TTypes<float>::ConstMatrix rows, const int *ids,
                            tensorflow::TTypes<float, 2>::Tensor sums);

template <class Device, class T> struct Scale {
    void operator()(const Device &device, typename tensorflow::TTypes<T>::ConstFlat in, float by,
                    typename tensorflow::TTypes<T>::Flat out);
};
