"""The parts of the `ezkl` backend that both sides share."""
