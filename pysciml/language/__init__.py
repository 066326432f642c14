"""The model function, traced once into plain symbolic data."""
