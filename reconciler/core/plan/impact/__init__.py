"""Says which changes replace machines. docs/replacement.md lists the same rules for users."""
