"""The coordinator: drives a run and writes its folder."""
