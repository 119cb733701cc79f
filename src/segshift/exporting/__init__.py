"""ONNX files, checked against PyTorch."""
