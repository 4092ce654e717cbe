"""What the NumPy, PyTorch and Keras CRF-RNN layers are built from."""
