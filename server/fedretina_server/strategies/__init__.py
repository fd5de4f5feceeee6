"""One strategy to a file. Every file here is loaded, so nothing else need list them."""
