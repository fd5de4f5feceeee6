"""Generated images for the demo and the tests. None shows a real eye."""
