/* Stand-in that turns off TensorFlow's registration of ops: see kb_unregistered.h. */
#include_next <tensorflow/core/framework/registration/registration.h>

#undef SHOULD_REGISTER_OP
#undef SHOULD_REGISTER_OP_KERNEL
#define SHOULD_REGISTER_OP(name) false
#define SHOULD_REGISTER_OP_KERNEL(type) false
