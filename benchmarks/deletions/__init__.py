"""Deletions with default settings, judged on the released ONNX file beside retraining."""
