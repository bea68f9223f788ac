"""The parts of the `sumcheck` backend that both sides share."""
