"""Models and images on their way to and from other software."""
