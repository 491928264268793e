"""The machinery of each command, apart from its command line and its reports."""
