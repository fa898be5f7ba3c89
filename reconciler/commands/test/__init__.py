"""`topologist test`: runs the cases that a class's author wrote."""
