from fedretina.data.dataset import Unlabelled, read_unlabelled

__all__ = ["Unlabelled", "read_unlabelled"]
