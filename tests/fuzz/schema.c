/* The texts that describe a registered function: PyTorch's schema, and its type codes. */
#include "fuzz.h"
#include "module/registered.h"
