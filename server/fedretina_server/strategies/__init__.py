"""One way to combine the sites' work per file."""
