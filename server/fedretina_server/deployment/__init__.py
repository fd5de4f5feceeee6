"""A real federation: its certificates, its sites, its SuperLink, and runs on it."""
