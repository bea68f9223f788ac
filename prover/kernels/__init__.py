"""Compiled arithmetic. A fault here can spoil a proof, but never make a false one pass."""
