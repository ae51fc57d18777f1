"""Makes a torch module of an ONNX file, such as Keras exports, and wraps it."""
