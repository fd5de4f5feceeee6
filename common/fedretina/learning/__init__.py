"""The arithmetic of training, shared by pooled and federated runs."""
