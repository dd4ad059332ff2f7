package io.farpoint.ucp;

/** Where memory lies. With {@code DETECT} UCX finds out. */
public enum MemoryType { DETECT, HOST, CUDA, CUDA_MANAGED, ROCM, ROCM_MANAGED }
