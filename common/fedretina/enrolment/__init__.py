"""How a site joins a federation: the two public files that travel, and the keys that do not."""
