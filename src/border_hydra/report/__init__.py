"""Comparing run folders, with confidence intervals. Nothing here imports torch.

`runs.py` reads the folders, and `groups.py` groups seeds and ranks the groups. `tables.py` formats the result
as text, and `write.py` writes it as a page with figures.
"""
