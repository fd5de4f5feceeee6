"""One module for each row of the table. Each has `measure(bench) -> Result`."""
