"""Reports: `collection` reads runs, `study` groups them, and `tables`, `figures` and `page` present them.

No module here imports torch.
"""
