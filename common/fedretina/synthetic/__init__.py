"""Generated images for the demo and the tests. None shows a real eye."""

# Written into every generated file, so that any run on it can say that its data is synthetic.
SYNTHETIC_MARK = b"fedretina synthetic image"
