"""The minimiser, the global search, and the profile of any function of the parameters."""
