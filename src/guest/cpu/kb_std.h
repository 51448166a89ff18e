/* Where NVIDIA's own headers are not in use, cuda::std is the host's std: it runs in kernels here.
 * compile/host/cccl.c lists the headers that come to this. */
#ifndef KB_STD_H
#define KB_STD_H

#include <utility>

namespace cuda::std
{
using namespace ::std;
}

#endif
