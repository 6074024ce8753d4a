"""One module for each command, with a function of the same name and a `show` function that prints its result."""
