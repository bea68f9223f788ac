"""What prover and verifier must agree on: the relation, the formats and the commitments."""
