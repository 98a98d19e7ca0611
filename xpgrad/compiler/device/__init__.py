"""Generated kernels on accelerators: one schedule, rendered as CUDA or HIP C and as SPIR-V."""
