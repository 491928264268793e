"""The kernels that are kept aside. Tune nothing by them, or their score means nothing."""
