"""`python -m benchmarks.deletions`."""

from benchmarks.deletions.runner import main

if __name__ == "__main__":
    main()
