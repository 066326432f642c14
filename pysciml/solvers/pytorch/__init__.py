"""The PyTorch engine, which needs no Julia and is an independent check on it."""
