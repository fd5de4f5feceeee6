"""The pages of the two studies."""
