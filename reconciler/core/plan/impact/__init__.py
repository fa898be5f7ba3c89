"""Says which changes replace machines. docs/reference/replacement.md lists the same rules for users."""
