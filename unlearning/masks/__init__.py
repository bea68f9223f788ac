"""The search for a mask: what each record should come to, and which weights take it there."""
