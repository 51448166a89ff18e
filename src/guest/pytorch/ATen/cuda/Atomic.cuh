#include "../../kb_atomics.h"
