"""Run each as `python -m benchmarks.NAME` from the checkout's root."""
