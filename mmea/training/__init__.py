"""Methods that train embeddings. No other part of mmea imports torch."""
