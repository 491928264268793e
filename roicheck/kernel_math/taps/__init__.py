"""The scalar maths of sampling a map at arbitrary points, shared by the CPU and CUDA kernels.

A tap is one pixel and its weight. An operator lists its taps in a table of two flat arrays,
`pixels` and `weights`, four to a sample. The rest is the same for every operator:

    out[c]            = Σ weights[t] · x[c, pixels[t]]
    grad_x[c, pixel] += weights[t] · grad_out[c]
    dots[t]           = Σ over c of grad_out[c] · x[c, pixels[t]]

`dots` is the gradient of the weights, which the operator takes back to its coordinates.

Numba compiles these functions for whichever target calls them. Every constant is cast to `real`,
the type of the coordinates, because Numba would otherwise promote float32 to float64.
"""
