/* The texture descriptors of NVIDIA's cuda.h. A test compares them with that header. */
#pragma once

#include <stddef.h>

enum {
    KB_CU_AD_FORMAT_UNSIGNED_INT8 = 1,
    KB_CU_AD_FORMAT_UNSIGNED_INT16 = 2,
    KB_CU_AD_FORMAT_UNSIGNED_INT32 = 3,
    KB_CU_AD_FORMAT_SIGNED_INT8 = 8,
    KB_CU_AD_FORMAT_SIGNED_INT16 = 9,
    KB_CU_AD_FORMAT_SIGNED_INT32 = 10,
    KB_CU_AD_FORMAT_HALF = 16,
    KB_CU_AD_FORMAT_FLOAT = 32,
    KB_CU_MEMORYTYPE_DEVICE = 2,
    KB_CU_MEMORYTYPE_ARRAY = 3,
    KB_CU_RESOURCE_TYPE_ARRAY = 0,
    KB_CU_RESOURCE_TYPE_LINEAR = 2,
    KB_CU_TRSF_READ_AS_INTEGER = 1,
    KB_CU_TRSF_NORMALIZED_COORDINATES = 2
};

typedef struct kb_CUDA_ARRAY_DESCRIPTOR {
    size_t Width, Height;
    int Format;
    unsigned NumChannels;
} kb_CUDA_ARRAY_DESCRIPTOR;

typedef struct kb_CUDA_MEMCPY2D {
    size_t srcXInBytes, srcY;
    int srcMemoryType;
    const void *srcHost, *srcDevice, *srcArray;
    size_t srcPitch, dstXInBytes, dstY;
    int dstMemoryType;
    void *dstHost, *dstDevice, *dstArray;
    size_t dstPitch, WidthInBytes, Height;
} kb_CUDA_MEMCPY2D;

typedef struct kb_CUDA_RESOURCE_DESC {
    int resType;
    union {
        int reserved[32];
        struct {
            const void *devPtr; /* For KB_CU_RESOURCE_TYPE_ARRAY, the CUarray. */
            int format;
            unsigned numChannels;
            size_t sizeInBytes;
        } linear;
    } res;
    unsigned flags;
} kb_CUDA_RESOURCE_DESC;

typedef struct kb_CUDA_TEXTURE_DESC {
    int addressMode[3], filterMode;
    unsigned flags, maxAnisotropy;
    int mipmapFilterMode;
    float mipmapLevelBias, minMipmapLevelClamp, maxMipmapLevelClamp, borderColor[4];
    int reserved[12];
} kb_CUDA_TEXTURE_DESC;
