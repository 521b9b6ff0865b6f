"""Outputs that need a library of their own, each imported only when it is chosen."""
