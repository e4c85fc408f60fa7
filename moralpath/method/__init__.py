"""The maths: tensors in, tensors out."""

LOW_MASS = 0.5
"""Below this indicator mass, U_op says little."""
SMALL_SWING = 0.2
"""A method that moves U_op by less than this does not steer."""
