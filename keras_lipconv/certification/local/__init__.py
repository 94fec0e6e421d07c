"""Bounds that look at where a sample lies. The proofs are in docs/evidence/local.md."""
