/* The runtime's functions that fill a struct. This file is compiled with each .cu file, since the
 * structs change from one version of CUDA's headers to the next. */
#include <cuda_runtime_api.h>
#include <string.h>

int cuDeviceGetName(char *, int, int);
int cuPointerGetAttribute(void *, int, const void *);
int cuFuncGetAttribute(int *, int, const void *);

static int of_device(enum cudaDeviceAttr which) {
    int value;
    cudaDeviceGetAttribute(&value, which, 0);
    return value;
}

static int of_kernel(const void *kernel, int which) {
    int value;
    cuFuncGetAttribute(&value, which, kernel);
    return value;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *p, int device) {
    size_t free_bytes;
    memset(p, 0, sizeof *p);
    cuDeviceGetName(p->name, sizeof p->name, device);
    cudaMemGetInfo(&free_bytes, &p->totalGlobalMem);
    for (int axis = 0; axis < 3; axis++) {
        p->maxThreadsDim[axis] = of_device(cudaDevAttrMaxBlockDimX + axis);
        p->maxGridSize[axis] = of_device(cudaDevAttrMaxGridDimX + axis);
    }
    p->major = of_device(cudaDevAttrComputeCapabilityMajor);
    p->minor = of_device(cudaDevAttrComputeCapabilityMinor);
    p->warpSize = of_device(cudaDevAttrWarpSize);
    p->multiProcessorCount = of_device(cudaDevAttrMultiProcessorCount);
    p->maxThreadsPerBlock = of_device(cudaDevAttrMaxThreadsPerBlock);
    p->maxThreadsPerMultiProcessor = of_device(cudaDevAttrMaxThreadsPerMultiProcessor);
    p->maxBlocksPerMultiProcessor = of_device(cudaDevAttrMaxBlocksPerMultiprocessor);
    p->regsPerBlock = of_device(cudaDevAttrMaxRegistersPerBlock);
    p->regsPerMultiprocessor = of_device(cudaDevAttrMaxRegistersPerMultiprocessor);
    p->sharedMemPerBlock = of_device(cudaDevAttrMaxSharedMemoryPerBlock);
    p->sharedMemPerBlockOptin = of_device(cudaDevAttrMaxSharedMemoryPerBlockOptin);
    p->sharedMemPerMultiprocessor = of_device(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
    p->totalConstMem = of_device(cudaDevAttrTotalConstantMemory);
    p->l2CacheSize = of_device(cudaDevAttrL2CacheSize);
    p->textureAlignment = of_device(cudaDevAttrTextureAlignment);
    p->unifiedAddressing = of_device(cudaDevAttrUnifiedAddressing);
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *a, const void *pointer) {
    memset(a, 0, sizeof *a);
    /* For the host's own memory both fail, and zero stands for unregistered. */
    cuPointerGetAttribute(&a->type, 2, pointer), cuPointerGetAttribute(&a->devicePointer, 3, pointer);
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *a, const void *kernel) {
    memset(a, 0, sizeof *a);
    a->maxThreadsPerBlock = of_kernel(kernel, 0), a->sharedSizeBytes = of_kernel(kernel, 1);
    a->localSizeBytes = of_kernel(kernel, 3), a->numRegs = of_kernel(kernel, 4);
    a->ptxVersion = of_kernel(kernel, 5), a->binaryVersion = of_kernel(kernel, 6);
    a->maxDynamicSharedSizeBytes = of_kernel(kernel, 8);
    return cudaSuccess;
}
