"""Reading and validating records, and what they mean."""
