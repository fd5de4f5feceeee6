"""A real site: its folder, its checks, its SuperNode, and the executor that answers for it."""
