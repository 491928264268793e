"""An emulated sm_80 GPU, which runs PTX on the CPU and checks every access to memory.

The emulator knows nothing of operators. `ptx` parses a module, `translate` and `instructions` turn
a kernel into LLVM IR, `kernel` compiles and launches that, and `machine` is the C that it runs on.
`stand_in` poses as NVIDIA's driver and runtime, and `triton_driver` as Triton's.

Each array has a wide range of addresses to itself, so a stray access cannot land in its neighbour.
Blocks run one after another, and each thread is a coroutine that runs until it has to wait. A read
of memory that was never written is only noted. The call is then repeated with other values in that
memory, and fails only if an output changes.

To add an instruction, write its handler in `instructions`, and give it an example in
tests/emulator/ptx_examples.py.
"""
