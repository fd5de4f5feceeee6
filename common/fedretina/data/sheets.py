from fedretina.data.tables import TABLE_SUFFIXES

__all__ = ["TABLE_SUFFIXES"]
