"""The stored model and the files that a run leaves; prediction, import and export."""
