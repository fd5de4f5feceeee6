"""The sections of a result's page, one subject to a file."""
