"""All that reaches past the public interfaces of Flower 1.39 and Ray."""
