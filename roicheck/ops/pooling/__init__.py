"""What the operators that pool boxes share.

Each is separable. `samples` or `windows` turns one side of a box into an `AxisSamples` of weights;
`average` or `maximum` then applies a row axis and a column axis to the map.
"""
