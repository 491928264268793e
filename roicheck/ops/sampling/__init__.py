"""What the operators that interpolate a map at arbitrary points share.

An operator works out its points. `Sampler` turns them into a sparse matrix of taps, whose product
is the forward and whose transpose is the gradient, each with its bound and its other legal values.
"""
