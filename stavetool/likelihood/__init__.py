"""−2 ln L of a Model, with its errors as quoted or uncertain."""
