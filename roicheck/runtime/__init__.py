"""Loading and running the code under test, behind the interface of `Implementation`."""
