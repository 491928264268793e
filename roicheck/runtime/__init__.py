"""What can be under test, behind the one interface of `base.Implementation`."""
