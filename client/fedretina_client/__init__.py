"""A site: answers the coordinator from its own images."""
