"""Reading PyTorch's weights without PyTorch."""
