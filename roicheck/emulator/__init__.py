"""An emulated sm_80 GPU, which runs PTX on the CPU and checks every access to memory.

The emulator knows nothing of operators. `ptx` parses a module, `translate` and `instructions` turn
a kernel into LLVM IR, `kernel` compiles and launches that, and `machine` is the C that it runs on.
`stand_in` poses as NVIDIA's driver and runtime, and `triton_driver` as Triton's.
"""
