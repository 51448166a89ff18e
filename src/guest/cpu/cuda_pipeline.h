/* Only the primitives: cuda::pipeline has replaced the classes that were here. */
#include "cuda_pipeline_primitives.h"
