/* Sharing with OpenGL, which refuses when it is reached. */
#ifndef __CUDA_GL_INTEROP_H__
#define __CUDA_GL_INTEROP_H__

#include "cuda_runtime.h"

#if __has_include(<GL/gl.h>) /* Programs count on this header to bring it. */
#include <GL/gl.h>
#endif

inline cudaError_t cudaGLSetGLDevice(int device) { return cudaSetDevice(device); }

#define KB_OPENGL(name) KB_REFUSED(cudaError_t, name, "sharing with OpenGL (" #name ")")
KB_OPENGL(cudaGraphicsGLRegisterBuffer)
KB_OPENGL(cudaGraphicsGLRegisterImage)
KB_OPENGL(cudaGLRegisterBufferObject)
KB_OPENGL(cudaGLUnregisterBufferObject)
KB_OPENGL(cudaGLMapBufferObject)
KB_OPENGL(cudaGLUnmapBufferObject)
#undef KB_OPENGL

#endif
