"""Turn an ONNX file or a live model into a suite, and prove that both compute the same."""
